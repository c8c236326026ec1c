//! What each vendor offers to kernels that are written by hand: pools, pipelines and barriers. The logic is in the back
//! ends' scripts, and each item here is a typed call of one of their functions.

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod rocm;

use crate::Script;
use crate::builder::{Builder, Call};

/// A script's path and its text.
type Part = (&'static str, &'static str);

/// Starts a call of one of a script's functions.
pub(super) fn start<'b>(f: &'b Builder, (path, text): Part, function: &str) -> Call<'b, 'b> {
    f.function(&Script::new(path, text), function)
}

/// Calls a function of the `SCRIPT` that is in scope.
macro_rules! call {
    ($f:expr, $function:ident($($argument:expr),*)) => {
        $crate::backend::lang::start($f, SCRIPT, stringify!($function))$(.arg($argument))*.call()
    };
}

pub(super) use call;

fn functions((_, script): Part) -> Vec<String> {
    let names = script.lines().filter_map(|line| Some(line.strip_prefix("def ")?.split_once('(')?.0));
    names.filter(|name| !name.starts_with('_')).map(str::to_owned).collect()
}
