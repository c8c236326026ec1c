//! hipDNN closes its plugins, and the compiler's threads outlive any one call. So the library stays mapped.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
