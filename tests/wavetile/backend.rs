//! The items of `wavetile::backend`, held to the compiler's own tables.

use serde_json::Value;
use wavetile::backend::{Gpu, Operator, Vendor, cuda, rocm};
use wavetile::{Compiler, ErrorKind, Script, Tag};
use wavetile_lower::Backend;
use wavetile_target_tags::TAGS;

#[test]
fn the_constants_are_the_table_of_products() {
    let listed = [rocm::target_tags::ALL, cuda::target_tags::ALL].concat();
    let figures = |gpu: &Gpu| (gpu.name(), gpu.architecture(), gpu.compute_units(), gpu.memory_bytes());
    let table = TAGS.iter().map(|tag| {
        (tag.name, tag.architecture.name, tag.compute_units, Some(u64::from(tag.memory_gib) << 30))
    });
    assert_eq!(Vec::from_iter(listed.iter().map(figures)), Vec::from_iter(table));
    assert!(rocm::target_tags::ALL.iter().all(|gpu| gpu.vendor() == Vendor::Amd));
    assert!(cuda::target_tags::ALL.iter().all(|gpu| gpu.vendor() == Vendor::Nvidia));
}

#[test]
fn a_gpu_stands_for_its_name() {
    use rocm::target_tags::{MI300A, MI300X};
    let compiler = Compiler::new().tag(Tag::new("acme/one", MI300A)).unwrap().define("N", 8);
    let compiler = compiler.target(MI300X).unwrap().target(cuda::target_tags::H100).unwrap();
    let module = compiler.target(String::from("acme/one")).unwrap().compile(&Script::library(), "softmax");
    assert_eq!(Vec::from_iter(module.unwrap().targets()), ["gfx942", "sm_90a"]);
    assert!(wavetile::emulator(MI300X).unwrap().target().starts_with("gfx942"));

    assert_eq!("amd/mi300x".parse(), Ok(MI300X));
    assert_eq!("amd/mi30x".parse::<Gpu>().unwrap_err().kind(), ErrorKind::Target);
    let bare: Gpu = "gfx942:cu=228".parse().unwrap();
    assert_eq!(
        (bare.name(), bare.compute_units(), bare.dies(), bare.memory_bytes()),
        ("gfx942", 228, 6, None)
    );
    assert_eq!((MI300X.wave_size(), MI300X.shared_bytes(), MI300X.dies()), (64, 65536, 8));
}

#[test]
fn the_operators_are_the_back_ends_variants() {
    let backends: [(&dyn Backend, _); 2] =
        [(&wavetile_rocm::Rocm, rocm::operator::ALL), (&wavetile_cuda::Cuda, cuda::operator::ALL)];
    for (backend, operators) in backends {
        assert_eq!(
            Vec::from_iter(operators.iter().map(|it| (it.name(), it.priority()))),
            Vec::from_iter(backend.variants().iter().map(|it| (it.name(), it.priority())))
        );
    }
}

const PRODUCT_SUMS: &str = "import wavetile.language as T

@T.jit
def sums(x, variant):
    x: T.Tensor((64, 64), T.float16)
    y = T.empty((64,), T.float32)
    with T.Kernel(1, threads=128):
        xs = T.alloc_shared((64, 64), T.float16)
        acc, total = T.alloc_fragment((64, 64), T.float32), T.alloc_fragment((64,), T.float32)
        T.copy(x, xs)
        T.clear(acc)
        T.gemm(xs, xs, acc, dispatch=variant)
        T.reduce_sum(acc, total, dim=1)
        T.copy(total, y)
    return y
";

#[test]
fn an_operator_names_its_variant_and_does_its_primitive() {
    let forced = [
        (rocm::target_tags::MI300X, rocm::operator::MFMA, rocm::operator::ALL),
        (rocm::target_tags::RX9070XT, rocm::operator::WMMA, rocm::operator::ALL),
        (cuda::target_tags::H100, cuda::operator::MMA, cuda::operator::ALL),
    ];
    for (gpu, operator, all) in forced {
        let compiler = Compiler::new().target(gpu).unwrap().define("variant", operator);
        let compilation = compiler.compile_all(&Script::new("sums.py", PRODUCT_SUMS), &[]).unwrap();
        let json: Value = serde_json::from_str(&compilation.explain().unwrap().to_json()).unwrap();
        let lines = json["kernels"][0]["lines"].as_array().unwrap();
        let remarks = Vec::from_iter(lines.iter().flat_map(|line| line["remarks"].as_array().unwrap()));
        assert!(remarks.iter().any(|remark| remark["chosen"] == operator.as_ref()), "{json:#}");
        // A variant that declined was offered the primitive, so that is what it does too.
        for remark in remarks.iter().filter(|remark| remark["kind"] == "variant") {
            let declined = remark["declined"].as_array().unwrap().iter().map(|it| &it["variant"]);
            let offered = Vec::from_iter(declined.chain([&remark["chosen"]]));
            let was_offered = |it: &&Operator| offered.iter().any(|name| **name == it.name());
            assert!(
                all.iter().filter(was_offered).all(|it| remark["primitive"] == it.primitive()),
                "{remark}"
            );
        }
    }
}

#[test]
fn instructions_know_their_architectures() {
    let mfma = rocm::script::instructions().find(|it| it.name() == "T.rocm.mfma_f32_16x16x16_f16").unwrap();
    assert_eq!(Vec::from_iter(mfma.architectures()), ["gfx90a", "gfx942", "gfx950"]);
    assert!(mfma.signature().starts_with("T.rocm.mfma_f32_16x16x16_f16(a: "), "{mfma}");
    assert!(mfma.is_on(rocm::target_tags::MI210) && !mfma.is_on(rocm::target_tags::RX7600));
    assert!(rocm::script::instructions().all(|it| !it.is_on(cuda::target_tags::H100)));
    assert!(cuda::script::instructions().all(|it| it.architectures().next().is_some()));
    assert_eq!(cuda::op::names().len(), cuda::script::names().len());
}
