//! The `tenure` command with only the agent commands, which `tenure install` puts into pods.

fn main() -> std::process::ExitCode {
    tenure::cli::agent_only::main()
}
