//! The `wavetile` command.

fn main() -> std::process::ExitCode {
    wavetile::command_line(std::env::args_os()).into()
}
