fn main() -> std::process::ExitCode {
    sluicegate::main()
}
