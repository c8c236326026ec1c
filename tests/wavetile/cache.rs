//! The compile cache and `wavetile doctor`, through the command line.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::output;

const SCRIPT: &str = "
import wavetile.language as T
from outer import f

c = 2

@T.jit
def kernel(n):
    y = T.empty((n,), T.int32)
    with T.Kernel(T.ceildiv(n, 64), threads=64) as bx:
        for i in T.Parallel(64):
            y[bx * 64 + i] = f(4) * c
    return y
";

struct Home(TempDir);

impl Home {
    fn new() -> Home {
        let home = Home(tempfile::tempdir().unwrap());
        home.write("main.py", SCRIPT);
        home.write("outer.py", "def f(x):\n    return x + 1\n");
        home
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for name in ["WAVETILE_CACHE_DIR", "WAVETILE_NO_CACHE", "XDG_CACHE_HOME"] {
            command.env_remove(name);
        }
        command.env("HOME", self.0.path()).current_dir(&self.0);
        command
    }

    fn run(&self, length: u32) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_wavetile"));
        command.args(["run", "main.py", "--device", "emulator", "-D", &format!("n={length}")]);
        command
    }

    /// Each entry's path and inode, which changes when it is written again.
    fn entries(&self) -> Vec<(PathBuf, u64)> {
        let files = self
            .0
            .path()
            .join(".cache/wavetile/modules")
            .read_dir()
            .into_iter()
            .flatten()
            .map(Result::unwrap);
        let files = files.filter(|file| file.file_name().len() == 64);
        files.map(|file| (file.path(), file.metadata().unwrap().ino())).collect()
    }
}

#[track_caller]
fn gives(command: &mut Command, value: u32) {
    let printed = output(command).unwrap();
    assert!(printed.contains(&format!("[{value}, {value}")), "{printed}");
}

#[test]
fn c1_every_change_is_compiled_and_nothing_else() {
    let home = Home::new();
    gives(&mut home.run(64), 10);
    home.write("outer.py", "def f(x):\n    return x + 2\n");
    gives(&mut home.run(64), 12);
    home.write("main.py", &SCRIPT.replace("c = 2", "c = 3"));
    gives(&mut home.run(64), 18);
    gives(&mut home.run(4096), 18);
    gives(home.run(4096).args(["-t", "gfx942:xnack-"]), 18);
    let entries = home.entries();
    gives(&mut home.run(4096), 18);
    gives(home.run(65).env("WAVETILE_NO_CACHE", "1"), 18);
    assert!(entries.len() == 5 && home.entries() == entries);
    gives(home.run(66).env("WAVETILE_CACHE_BYTES", "30000"), 18);
    assert!(home.entries().iter().map(|(path, _)| path.metadata().unwrap().len()).sum::<u64>() <= 30_000);
}

#[test]
fn c3_many_processes_share_a_cache_and_a_damaged_entry_is_rebuilt() {
    let home = Home::new();
    let mut killed = home.run(64).stdout(Stdio::null()).spawn().unwrap();
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| gives(&mut home.run(64), 10)));
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..300)));
        killed.kill().unwrap();
    });
    killed.wait().unwrap();
    let [(path, _)] = &home.entries()[..] else { panic!("{:?}", home.entries()) };
    let whole = fs::read(path).unwrap();
    for is_deleted in [false, true] {
        if is_deleted { fs::remove_file(path) } else { fs::write(path, &whole[..whole.len() / 2]) }.unwrap();
        gives(&mut home.run(64), 10);
        assert!(fs::read(path).unwrap() == whole, "compiling again gives other bytes");
    }
}

#[test]
fn another_build_of_the_compiler_has_entries_of_its_own() {
    let line = ["compile", "main.py", "-D", "n=64", "-t", "gfx942"];
    if std::env::var_os("WAVETILE_TEST_CHILD").is_some() {
        return assert_eq!(
            wavetile::internal::command_line(["wavetile"].iter().chain(&line).map(Into::into)),
            0
        );
    }
    let home = Home::new();
    output(home.command(env!("CARGO_BIN_EXE_wavetile")).args(line)).unwrap();
    let mut this_program = home.command(std::env::current_exe().unwrap().to_str().unwrap());
    output(
        this_program
            .args([std::thread::current().name().unwrap(), "--exact"])
            .env("WAVETILE_TEST_CHILD", "1"),
    )
    .unwrap();
    assert_eq!(home.entries().len(), 2);
}

#[test]
fn a_home_that_cannot_be_written_and_a_full_disk_cost_only_time() {
    let home = Home::new();
    gives(home.run(64).env("HOME", "/proc/self"), 10);
    gives(home.run(64).env_remove("HOME"), 10);
    // No file can grow past 512 bytes. PTX needs no linker, and so no temporary file.
    let line = "trap '' XFSZ; ulimit -f 1; exec \"$0\" compile main.py -D n=64 -t sm_90a --emit ptx";
    let ptx = output(home.command("sh").args(["-c", line, env!("CARGO_BIN_EXE_wavetile")])).unwrap();
    assert!(
        ptx.contains(".entry")
            && home.0.path().join(".cache/wavetile/modules").read_dir().unwrap().count() == 1
    );
}

#[test]
fn the_doctor_says_what_works_and_what_would_enable_the_rest() {
    let home = Home::new();
    let mut doctor = home.command(env!("CARGO_BIN_EXE_wavetile"));
    doctor.arg("doctor").env("WAVETILE_HSA_LIBRARY", "absent.so");
    assert!(output(&mut doctor).unwrap().contains("to enable it: "));
    let report: Value =
        serde_json::from_str(&output(doctor.arg("--json").env("HOME", "/proc/self")).unwrap()).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["works"] == finding["remedy"].is_null()));
    for (subject, works, detail) in [
        ("ROCR", false, "absent.so"),
        ("emulator", true, "a test kernel ran"),
        ("compile cache", false, "/proc/self"),
    ] {
        let finding = findings.iter().find(|finding| finding["subject"] == subject).unwrap();
        assert!(
            finding["works"] == works && finding["detail"].as_str().unwrap().contains(detail),
            "{finding}"
        );
    }
    assert!(output(doctor.arg("nowhere")).unwrap_err().contains("cannot read `nowhere`"));
    assert_eq!(home.0.path().read_dir().unwrap().count(), 3, "it leaves nothing but the cache");
}
