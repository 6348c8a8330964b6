fn main() -> std::process::ExitCode {
    shard_planner::cli::main()
}
