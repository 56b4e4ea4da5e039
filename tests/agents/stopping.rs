//! What could keep `run` from stopping in time: unusual signals, a full standard error, and a lack of CPU.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use procfs::KernelVersion;
use procfs::process::Process;
use tenure_lab::scratch_dir;

use crate::world::{LOCK, World, exits, is_dead, wrapped};

#[tokio::test]
async fn a_standby_leaves_on_any_signal_once_its_pod_is_being_deleted() -> Result<()> {
    let world = World::start().await?;
    let (a, _) = world.holder("a", &[], "trap 'exit 0' WINCH; work").await?;
    let (b, c, _d) = (world.waiter("b").await?, world.waiter("c").await?, world.waiter("d").await?);
    world.delete_pod("b").await?;
    b.signal(Signal::SIGWINCH)?;
    exits(&b, 128 + Signal::SIGWINCH as i32).await?;
    // The kubelet can be quicker than the controller.
    c.signal(Signal::SIGPWR)?;
    world.delete_pod("c").await?;
    exits(&c, 128 + Signal::SIGPWR as i32).await?;
    world.delete_pod("a").await?;
    a.signal(Signal::SIGWINCH)?;
    world.takes_over("d").await?;
    exits(&a, 0).await
}

#[tokio::test]
async fn a_run_that_starts_in_a_terminating_pod_still_gets_its_turn_as_in_a_pre_stop_hook() -> Result<()> {
    let world = World::start().await?;
    let (a, _) = world.holder("a", &[], "work").await?;
    let files = world.pod("b").await?;
    world.delete_pod("b").await?;
    let b = world.spawn("b", world.command("b", &files, &[], "work"))?;
    b.wait_for_log("is held").await?;
    a.terminate().await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn a_handover_sends_the_chosen_stop_signal() -> Result<()> {
    let world = World::start().await?;
    let script = "trap '' TERM; trap 'echo graceful; exit' RTMIN+3; work";
    let (a, mark) = world.holder("a", &["--stop-signal=SIGRTMIN+3", "--stop-timeout=1h"], script).await?;
    let _b = world.waiter("b").await?;
    world.hand_over(LOCK, &mark.token.to_string()).await?;
    world.takes_over("b").await?;
    a.wait_for_log("graceful").await.map(drop)
}

#[tokio::test]
async fn a_full_standard_error_delays_neither_a_release_nor_an_exit() -> Result<()> {
    // Longer than the test waits, so the lock can move only by a release.
    let world = World::with(serde_json::json!({"leaseDurationSeconds": 600}), |launcher| launcher).await?;
    // It fails once the pipe is full.
    let script = "dd if=/dev/zero of=unread bs=4096 oflag=nonblock 2>/dev/null; work";
    let command = world.command("a", &world.pod("a").await?, &[], script);
    let unread = r#"mkfifo unread && exec "$@" 2<>unread"#;
    let a = world.spawn("a", wrapped(&["sh", "-c", unread, "sh"], &command))?;
    let mark = world.works("a").await?;
    let _b = world.waiter("b").await?;
    world.hand_over(LOCK, &mark.token.to_string()).await?;
    world.takes_over("b").await?;
    a.signal(Signal::SIGTERM)?;
    exits(&a, 143).await
}

#[tokio::test]
async fn the_work_has_a_lower_priority_than_its_agent() -> Result<()> {
    let world = World::start().await?;
    let (a, mark) = world.holder("a", &[], "work").await?;
    let niceness = |pid: Pid| anyhow::Ok(Process::new(pid.as_raw())?.stat()?.nice);
    assert_eq!((niceness(a.pid())?, niceness(mark.pid)?), (niceness(Pid::this())?, 19));
    Ok(())
}

fn run_and_keeper(run: &tenure_lab::Process) -> Result<[Pid; 2]> {
    let keeper =
        Process::new(run.pid().as_raw())?.task_main_thread()?.children()?.pop().context("no keeper")?;
    Ok([run.pid(), Pid::from_raw(keeper.cast_signed())])
}

/// `run` goes first, since it would wake a stopped keeper.
fn freeze(run_and_keeper: [Pid; 2]) -> nix::Result<()> {
    run_and_keeper.iter().try_for_each(|pid| kill(*pid, Signal::SIGSTOP))
}

/// The keeper goes first, since `run` could reap it before its turn.
fn thaw(run_and_keeper: [Pid; 2]) -> nix::Result<()> {
    run_and_keeper.iter().rev().try_for_each(|pid| kill(*pid, Signal::SIGCONT))
}

#[tokio::test]
async fn from_linux_6_15_the_work_is_killed_in_time_even_if_its_agent_never_runs_again() -> Result<()> {
    let world = World::start().await?;
    let (a, _) = world.holder("a", &[], "work & work").await?;
    let _b = world.waiter("b").await?;
    // The first fuse is replaced after 30 s.
    world.term_lasts(LOCK, &world.wait_for_holder(LOCK, "a").await?, Duration::from_secs(33)).await?;
    let workers = world.workers()?;
    let agent = run_and_keeper(&a)?;
    freeze(agent)?;
    world.wait_for_holder(LOCK, "b").await?;
    let are_dead: Vec<_> = workers.into_iter().map(is_dead).collect();
    let agent_states = agent.map(|pid| Some(Process::new(pid.as_raw()).ok()?.stat().ok()?.state));
    thaw(agent)?;
    assert_eq!(agent_states, [Some('T'); 2], "the agent must not have been able to kill");
    assert_eq!(are_dead, [KernelVersion::current()? >= KernelVersion::new(6, 15, 0); 2]);
    exits(&a, 76).await
}

#[tokio::test]
async fn a_keeper_that_wakes_after_the_deadline_does_not_start_the_command() -> Result<()> {
    let (world, dir) = (World::start().await?, scratch_dir()?);
    let (a, _) = world.holder("a", &[], "work").await?;
    // Any attempt to start this shows as exit code 126, however soon a kill follows.
    let program = dir.path().join("program");
    fs::write(&program, "#!/no/such/interpreter\n")?;
    fs::set_permissions(&program, Permissions::from_mode(0o755))?;
    let b = world.run("b", &["--", &program.to_string_lossy()], "").await?;
    b.wait_for_log("is held").await?;
    // Unlike SIGSTOP, this is hidden from `run`, which would wake the keeper.
    let [_, keeper] = run_and_keeper(&b)?;
    ptrace::seize(keeper, ptrace::Options::empty())?;
    ptrace::interrupt(keeper)?;
    waitpid(keeper, None)?;
    kill(a.pid(), Signal::SIGTERM)?;
    world.term_lasts(LOCK, &world.wait_for_holder(LOCK, "b").await?, Duration::from_secs(7)).await?;
    ptrace::detach(keeper, None)?;
    exits(&b, 76).await
}

#[tokio::test]
async fn an_agent_that_keeps_being_held_up_kills_its_work_early_and_says_why() -> Result<()> {
    let world = World::with(serde_json::json!({"leaseDurationSeconds": 12}), |launcher| launcher).await?;
    let (a, mark) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    world.carries_on(&mark).await?;
    let agent = run_and_keeper(&a)?;
    // Each delay is far shorter than the lease, but three times it is not.
    let hold_up = async || {
        freeze(agent)?;
        tokio::time::sleep(Duration::from_millis(4500)).await;
        thaw(agent)
    };
    hold_up().await?;
    world.carries_on(&mark).await?;
    hold_up().await?;
    exits(&a, 76).await?;
    ensure!(a.log().contains("leaves no safe margin"), "{}", a.log());
    world.takes_over("b").await?;
    world.one_term_ended("Released").await
}
