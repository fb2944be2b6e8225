use std::io::{BufRead, BufReader, Read};
use std::panic::AssertUnwindSafe;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use futures::FutureExt;
use localdb_rig::{
    A1, A2, B1, B2, HISTORIAN, PATIENCE, Plan, RunState, SQL, Service, remove_abandoned_rigs, wait_until,
};
use rustix::process::{Pid, Signal, kill_process};

/// Makes this program hold a rig instead of running the tests.
pub const HOLDER: &str = "LOCALDB_RIG_TEST_HOLDER";

/// One container, two networks and a volume.
fn small_plan(name: &str) -> Plan {
    Plan::new([]).stopped(A1).named(name)
}

/// Prints the rig's name, and keeps the rig until standard input closes.
pub async fn hold_a_rig() {
    let rig = small_plan("held").start().await.unwrap();
    println!("{}", rig.name());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn start_holder() -> Result<(Child, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut holder = command.env(HOLDER, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let name = BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap()?;
    assert_eq!(remains_of(&name).len(), 4);
    Ok((holder, name))
}

/// Asks the engine's own client, by name, so that a missing label would show.
fn remains_of(rig: &str) -> Vec<String> {
    let lists =
        ["ps --all --format {{.Names}}", "network ls --format {{.Name}}", "volume ls --format {{.Name}}"];
    let listings = lists.map(|list| {
        let output = Command::new("docker").args(list.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    listings.concat().lines().filter(|name| name.contains(rig)).map(str::to_owned).collect()
}

pub async fn a_panic_or_a_cancelled_start_leaves_nothing() -> Result<()> {
    let name = format!("dropped-{:08x}", rand::random::<u32>());
    let rig = small_plan(&name).start().await?;
    let panicking = async move {
        let _rig = rig;
        std::panic::resume_unwind(Box::new("a scenario fails"))
    };
    AssertUnwindSafe(panicking).catch_unwind().await.unwrap_err();
    assert_eq!(remains_of(&name), [""; 0]);

    let begun =
        wait_until("something exists", PATIENCE, || async { Ok(remains_of(&name)) }, |all| !all.is_empty());
    tokio::select! {
        started = small_plan(&name).start() => drop(started?),
        begun = begun => drop(begun?),
    }
    assert_eq!(remains_of(&name), [""; 0]);
    Ok(())
}

/// A network whose endpoints the engine had miscounted would remain.
pub async fn a_whole_rig_that_is_killed_and_started_again_leaves_nothing() -> Result<()> {
    let rig = Plan::new(Service::ALL).named("whole").start().await?;
    let (name, most) = (rig.name().to_owned(), [A1, A2, B1, B2, SQL, HISTORIAN]);
    rig.kill(most).await?;
    rig.start(most).await?;

    rig.down().await?;
    assert_eq!(remains_of(&name), [""; 0]);
    Ok(())
}

pub async fn the_gateway_goes_when_nobody_is_left_to_dial_it() -> Result<()> {
    let rig = Plan::new([A1]).named("order").start().await?;
    let (name, now) = (rig.name().to_owned(), jiff::Timestamp::now());
    let mut events = Command::new("docker")
        .args(["events", "--since", &now.to_string(), "--format", "{{.Action}} {{.Actor.Attributes.name}}"])
        .args([
            "--filter",
            &format!("label=localdb.rig={name}"),
            "--filter",
            "event=kill",
            "--filter",
            "event=destroy",
        ])
        .stdout(Stdio::piped())
        .spawn()?;

    rig.down().await?;
    let seen: Result<Vec<_>, _> = BufReader::new(events.stdout.take().unwrap()).lines().take(3).collect();
    events.kill()?;
    events.wait()?;
    assert_eq!(
        seen?.join(", ").replace(&format!("{name}-"), ""),
        "kill site-a-1, destroy site-a-1, kill gateway"
    );
    Ok(())
}

pub async fn a_signal_leaves_nothing() -> Result<()> {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (mut holder, name) = start_holder()?;
        let _open_input = holder.stdin.take();

        kill_process(Pid::from_child(&holder), signal)?;
        assert_eq!(holder.wait()?.code(), Some(code));
        assert_eq!(remains_of(&name), [""; 0]);
    }
    Ok(())
}

pub async fn the_rig_of_a_killed_run_is_removed_and_a_live_one_is_not() -> Result<()> {
    let live = small_plan("live").start().await?;
    let (mut holder, abandoned) = start_holder()?;
    holder.kill()?;
    holder.wait()?;

    // Another run may be in the middle of removing it.
    let sweep = || async { remove_abandoned_rigs().await.map(|()| remains_of(&abandoned)) };
    wait_until("the abandoned rig is gone", PATIENCE, sweep, Vec::is_empty).await?;
    assert_eq!(live.run_state(Service::Gateway).await?, RunState::Running);
    assert_eq!(remains_of(live.name()).len(), 4);
    Ok(live.down().await?)
}
