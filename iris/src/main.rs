fn main() -> std::process::ExitCode {
    iris::__main()
}
