//! Scripts that would never finish, or would fill the memory or the stack, meet a stated limit.

use crate::build;

fn refusal(body: &str) -> String {
    let body = body.replace('\n', "\n        ");
    let text = format!(
        "import wavetile.language as T\nimport itertools\n@T.jit\ndef f(x: T.Tensor((8,))):\n    with T.Kernel(1):\n        {body}\n"
    );
    build("test.py", &text, "f").expect_err(&text[..text.len().min(300)])
}

#[test]
fn each_limit_is_named() {
    let nested_ifs: String =
        (0..60).map(|depth| format!("{}if x[0] > {depth}:\n", " ".repeat(depth))).collect();
    let cases = [
        ("n = 0\nwhile n >= 0:\n  n += 1".to_owned(), "more than 5000000 steps"),
        (
            "n = 0\nwhile n >= 0:\n  if T.lane_id() < 3:\n    T.sync_threads(1, 32)".into(),
            "more than 5000000 steps",
        ),
        ("a = list(range(10 ** 12))".into(), "more than 5000000 steps"),
        ("a = [0] * 10 ** 15".into(), "more than 5000000 steps"),
        ("a = 'a'\nfor _ in [0] * 99:\n  a += a".into(), "more than 5000000 steps"),
        ("a = ()\nfor _ in [0] * 99:\n  a = (a, a)\na == a".into(), "more than 5000000 steps"),
        ("a = list(itertools.product(range(999), repeat=9))".into(), "more than 5000000 steps"),
        ("a = 2 ** 10 ** 9".into(), "must fit in 128 bits"),
        ("a = []\na.append(a)\nstr(a)".into(), "nested more than 1000 deep"),
        ("def g(n):\n  return g(n + 1)\ng(0)".into(), "calls are nested more than 100 deep"),
        (format!("a = {}1{}", "(".repeat(5000), ")".repeat(5000)), "brackets are nested more than 200 deep"),
        (format!("a = {}1", "-".repeat(100_000)), "at most 20000 operators"),
        (format!("a = 1{}", "+1".repeat(15_000)), "nested more than 1000 deep"),
        (format!("{nested_ifs}{}x[0] = 1", " ".repeat(60)), "nested more than 48 deep"),
        (format!("a = x[0]{}", " * x[1]".repeat(300)), "a chain of more than 256 operations"),
        ("for _ in [0] * 200000:\n  x[0] = 1".into(), "more than 100000 statements"),
        ("for i in T.unroll(10 ** 9):\n  x[i] = 1".into(), "more than 100000 statements"),
        ("s = T.alloc_shared((4096, 4096), 'int8')".into(), "at most 1048576 elements"),
        ("for i, j in T.Parallel(65536, 65536):\n  x[0] = 1".into(), "at most 67108864 iterations"),
    ];
    for (body, limit) in cases {
        let error = refusal(&body);
        assert!(error.contains(limit), "{}", &error[..error.len().min(600)]);
    }
}

#[test]
fn launches_renew_the_steps_but_not_in_a_while() {
    let program = |header: &str| {
        let body = "    _ = 'a' * 1000000\n    with T.Kernel(1):\n      x[0] = 1";
        let text = format!(
            "import wavetile.language as T\n@T.program\ndef f(x: T.Tensor((8,))):\n  {header}:\n{body}\n"
        );
        build("test.py", &text, "f")
    };
    assert_eq!(program("for _ in range(6)").unwrap().plans[0].steps.len(), 6);
    assert!(program("while True").unwrap_err().contains("more than 5000000 steps"));
}
