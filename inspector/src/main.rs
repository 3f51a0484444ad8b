fn main() -> std::process::ExitCode {
    shmstat_cli::run(std::env::args_os()).into()
}
