//! What each vendor offers to kernels that are written by hand: pools, pipelines and barriers.

fn functions((_, script): (&str, &str)) -> Vec<String> {
    let names = script.lines().filter_map(|line| Some(line.strip_prefix("def ")?.split_once('(')?.0));
    names.filter(|name| !name.starts_with('_')).map(str::to_owned).collect()
}

#[doc = include_str!("../../docs/reference/rocm/lang.md")]
pub mod rocm {
    names!(rocm::lang, "operand_tile" => super::functions(wavetile_rocm::SCRIPT));
}

#[doc = include_str!("../../docs/reference/cuda/lang.md")]
pub mod cuda {
    names!(cuda::lang, "pipeline" => super::functions(wavetile_cuda::SCRIPT));
}
