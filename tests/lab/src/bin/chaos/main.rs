//! Seeded faults and drills on the real programs. docs/failures.md says what they cover.
//!
//! ```text
//! sandbox   private network and process namespaces around all of the following
//! world     the API server and the controllers, with `store` and `pods`, on the hosts of `network`
//! history   what the work under `tenure run` and `key_work` write, and `checker` judges
//! storm     seeded `faults`, several at once;  `drills`: one fault at a time, timed
//! ```

mod cgroups;
mod checker;
mod drills;
mod faults;
mod history;
mod key_work;
mod network;
mod pods;
mod sandbox;
mod store;
mod storm;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

/// Runs Tenure under seeded faults, or through one drill, in network namespaces of its own.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(flatten)]
    storm: storm::Storm,
    /// The binary under test [default: `tenure`, beside this program]
    #[arg(long, global = true)]
    tenure: Option<PathBuf>,
    /// Keep the logs and the history of a run that passes, too
    #[arg(long, global = true)]
    keep: bool,
    /// Leave out the pods with a CPU limit, which take root to set up
    #[arg(long)]
    no_cpu_limits: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Drill(drills::Drill),
    #[command(hide = true)]
    Work(history::Work),
    #[command(hide = true)]
    KeyWork(key_work::KeyWork),
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let drill = match arguments.command {
        Some(Command::Work(work)) => return work.run().map(|()| ExitCode::SUCCESS),
        Some(Command::KeyWork(work)) => return runtime()?.block_on(work.run()).map(|()| ExitCode::SUCCESS),
        Some(Command::Drill(drill)) => Some(drill),
        None => None,
    };
    let tenure = arguments.tenure.unwrap_or(std::env::current_exe()?.with_file_name("tenure"));
    ensure!(tenure.is_file(), "there is no {}: build it, or pass --tenure", tenure.display());
    runtime()?.block_on(async {
        let Some(dir) = sandbox::inside() else { return sandbox::run_self(arguments.keep).await };
        let site = world::Site { tenure, dir, network: network::Network::start().await? };
        match drill {
            Some(drill) => drill.run(&site).await?,
            None => arguments.storm.run(&site, !arguments.no_cpu_limits).await?,
        }
        println!("passed");
        Ok(ExitCode::SUCCESS)
    })
}
