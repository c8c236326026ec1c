//! Refuses an unsupported system with one message, before the compiler finds each function that it lacks.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let value = |name| std::env::var(name).unwrap_or_default();
    if value("CARGO_CFG_TARGET_OS") != "linux" || value("CARGO_CFG_TARGET_POINTER_WIDTH") != "64" {
        println!("cargo::error=wavetile needs 64-bit Linux, and this build is for {}", value("TARGET"));
    }
}
