//! Keeps glibc's allocator from holding on to memory that is free. Other allocators are left as they are.

use std::time::Duration;

/// How long a blocking thread waits for more work. Until it ends, the small blocks that it has freed stay in a cache
/// of its own, and each keeps a page resident.
pub const THREAD_KEEP_ALIVE: Duration = Duration::from_millis(250);

/// Call it before any thread starts. Left alone, glibc gives each thread a heap of its own, and each blocking
/// thread that has once sorted part of the oplog keeps the room for that. It also raises, after each large
/// allocation, how much free memory a heap may keep.
pub fn configure() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "the allocator has no other interface")]
    // SAFETY: these take no pointer, and only set limits.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Returns the free pages in the middle of the heap to the system too.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "the allocator has no other interface")]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
