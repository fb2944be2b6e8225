//! The rig against a real engine: its faults bite, and it leaves nothing behind.
//!
//! With no engine these are listed as ignored, unless `LOCALDB_REQUIRE_DOCKER` or `CI` is set.

mod clean_up;
mod faults;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($test:path),* $(,)?) => {
        [$(Trial::test(stringify!($test), || Ok(block_on($test()).map_err(|error| format!("{error:#}"))?))),*]
    };
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn main() -> ExitCode {
    if std::env::var_os(clean_up::HOLDER).is_some() {
        block_on(clean_up::hold_a_rig());
        return ExitCode::SUCCESS;
    }

    let trials = trials![
        clean_up::a_panic_or_a_cancelled_start_leaves_nothing,
        clean_up::a_whole_rig_that_is_killed_and_started_again_leaves_nothing,
        clean_up::the_gateway_goes_when_nobody_is_left_to_dial_it,
        clean_up::a_signal_leaves_nothing,
        clean_up::the_rig_of_a_killed_run_is_removed_and_a_live_one_is_not,
        faults::a_node_that_cannot_start_is_reported_with_its_log,
        faults::a_node_that_ends_by_itself_is_not_quietly_started_again,
        faults::data_can_be_sampled_edited_restored_and_wiped,
        faults::the_clock_and_the_disk_can_be_broken_and_healed,
    ];
    let arguments = Arguments::from_args();
    let skipped = block_on(localdb_rig::reason_to_ignore_live_tests(arguments.list)).is_some();
    let trials = trials.map(|trial| match skipped {
        true => trial.with_ignored_flag(true).with_kind("no Docker engine"),
        false => trial,
    });
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}
