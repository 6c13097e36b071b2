use std::process::ExitCode;

fn main() -> ExitCode {
    pinwatch::commands::main()
}
