fn main() -> std::process::ExitCode {
    iris_cli::main()
}
