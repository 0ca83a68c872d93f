fn main() -> std::process::ExitCode {
    imglint::run_cli()
}
