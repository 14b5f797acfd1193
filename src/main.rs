fn main() -> std::process::ExitCode {
    dassie::main()
}
