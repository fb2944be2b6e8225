//! A disk with free space, of which the node's user may have no more.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use localdb_node::http::ApiError;
use localdb_node::node::HealthStatus;

use crate::harness::{Historian, Machine, event};

/// Runs `work` on a thread for which the kernel answers one system call with `errno`. A real quota takes root.
#[expect(unsafe_code, reason = "seccomp has no other interface")]
fn failing<T: Send>(call: libc::c_long, errno: i32, work: impl FnOnce() -> T + Send) -> T {
    let step = |code: u32, skip_unless, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, call as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filtered = move || {
        let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the kernel copies the program before the call returns.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program), 0);
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

#[tokio::test]
async fn an_exhausted_quota_is_a_full_disk_and_a_failing_disk_is_not() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    machine.deliver_to(&historian).await.start().await;
    let sink = &machine.driver().sink;
    let refusal = |errno| {
        let error = failing(libc::SYS_pwrite64, errno, || sink.enqueue(vec![event("refused")]).unwrap_err());
        ApiError::from(error).status
    };

    assert_eq!(refusal(libc::EIO), 500);
    assert_eq!(refusal(libc::EDQUOT), 507);
    assert_eq!(machine.reasons(), ["disk_full"]);
    assert_eq!(machine.node().status().health.status, HealthStatus::Unhealthy);

    machine.give(&["stored"]).await;
    assert_eq!(historian.wait_for(1).await, ["stored"]);
    assert_eq!(machine.reasons(), [""; 0]);
}

#[tokio::test]
async fn with_the_quota_exhausted_a_cached_artifact_is_held_in_memory() {
    let mut machine = Machine::new("a");
    machine.start().await.store(1, b"configuration");
    let cache = machine.cache();
    let pointer = cache.pointers().unwrap().remove(0);

    let artifact = failing(libc::SYS_fallocate, libc::EDQUOT, || cache.load(&pointer).unwrap());

    assert!(format!("{artifact:?}").contains("memfd:"), "{artifact:?}");
}
