//! Choosing a function, defining its arguments, and texts as editors save them.

use wavetile_ir::{DType, Size, Unit};
use wavetile_lang::{Definition, KnownTensor};

use crate::build_with;

const EAGER: &str = r#"
import wavetile.language as T
SCALE = 2
@T.jit
def scaled(x, dtype="float32", flip=False):
    M, N = T.dynamic("M"), T.const("N")
    root = N ** 0.5
    x: T.Tensor((M, N + 1), "float16")
    y = T.empty((N * SCALE, int(root)) if flip else (M, N * SCALE), dtype)
    with T.Kernel(1):
        y[0, 0] = x[0, 0]
    return y
"#;

const FACTORY: &str = r#"
import torch, tilelang as tl
from tilelang import language as T
@tl.autotune(configs=[{"tile": 16}, {"tile": 32}])
@tl.jit(out_idx=[-1], pass_configs=never_evaluated())
def make(rows, tile):
    @T.prim_func
    def main(x: T.Tensor((rows,), "float16"), y: T.Tensor((rows, tile))):
        with T.Kernel(1):
            y[0, 0] = x[0]
    return main
device = torch.cuda.init()
print(make(3)(torch.ones(3)))
"#;

fn request(text: &str, definitions: &str, shape: &[u64]) -> Result<Unit, String> {
    build_with("test.py", text, |request| {
        let pairs = definitions.split_whitespace().map(|word| word.split_once('=').unwrap());
        request
            .definitions
            .extend(pairs.map(|(name, text)| (name.to_owned(), Definition::Text(text.to_owned()))));
        let tensor =
            KnownTensor { name: "x".into(), dtype: DType::F16, shape: shape.to_vec(), strides: None };
        request.tensors.extend((!shape.is_empty()).then_some(tensor));
    })
}

fn result(unit: Result<Unit, String>) -> (DType, Vec<Size>) {
    let plan = &unit.unwrap().plans[0];
    let tensor = &plan.tensors[plan.results[0] as usize];
    (tensor.dtype, tensor.shape.clone())
}

#[test]
fn sizes_come_from_definitions_or_from_tensors() {
    let (m, c) = (Size::Var(0), Size::Const);
    assert_eq!(result(request(EAGER, "N=9", &[])), (DType::F32, vec![m.clone(), c(18)]));
    assert_eq!(
        result(request(EAGER, "dtype=T.int8 flip=false", &[5, 10])),
        (DType::I8, vec![m.clone(), c(18)])
    );
    assert_eq!(
        result(request(EAGER, "dtype=bfloat16 flip=True", &[5, 10])),
        (DType::BF16, vec![c(18), c(3)])
    );
    assert_eq!(result(request(EAGER, "N=0x10 SCALE=3 M=7", &[])), (DType::F32, vec![c(7), c(48)]));
    assert_eq!(result(request(FACTORY, "", &[7])), (DType::F32, vec![c(7), c(16)]));
    assert_eq!(result(request(FACTORY, "rows=3 tile=8", &[])), (DType::F32, vec![c(3), c(8)]));
}

#[test]
fn editors_leave_no_mark() {
    let saved =
        format!("\u{feff}{}", EAGER.replace("    ", "\t").replace("root", "größe").replace('\n', "\r\n"));
    assert_eq!(
        request(&saved, "N=9", &[]).unwrap().to_string(),
        request(EAGER, "N=9", &[]).unwrap().to_string()
    );
    assert!(
        request(&saved.replace("int(größe)", "größe, grösse"), "N=9 flip=1", &[])
            .unwrap_err()
            .contains("test.py:9:")
    );
}

#[test]
fn refusals() {
    let two = format!("{EAGER}{FACTORY}");
    let errors = [
        request(EAGER, "", &[]),
        request(EAGER, "N=9 flp=1", &[]),
        request(EAGER, "N=nine", &[]),
        request(EAGER, "N=9", &[5, 11]),
        request(FACTORY, "", &[]),
        request(&two, "", &[]),
        request("x = 1\n", "", &[]),
        request("def f(:\n", "", &[]),
        build_with("test.py", &two, |request| request.functions.push("scaler".into())),
    ];
    insta::assert_snapshot!(errors.map(Result::unwrap_err).join("\n"));
}
