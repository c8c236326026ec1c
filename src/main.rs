//! The `wavetile` command.

fn main() -> std::process::ExitCode {
    // Left to itself, cuFile drops a log in the working directory.
    if std::env::var_os("CUFILE_LOGFILE_PATH").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("CUFILE_LOGFILE_PATH", "/dev/null") };
    }
    wavetile::internal::command_line(std::env::args_os()).into()
}
