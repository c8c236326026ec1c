//! The examples that are scheduled by hand, written in Rust with `wavetile::backend`. Each must give its script's code.

use half::f16;
use wavetile::backend::{cuda, rocm, schedulers};
use wavetile::builder::{Array, Builder, Value};
use wavetile::{Compilation, Compiler, DType, HostTensor, Script, Tensor, args};

const M: usize = 300;
const N: usize = 512;
const K: usize = 128;

/// The instructions of some assembly, without the comments and directives that name its source.
fn instructions(compilation: &Compilation) -> Vec<String> {
    let assembly = compilation.assembly().unwrap();
    let code = assembly.lines().filter_map(|line| line.split("//").next()?.split(';').next());
    let code = code.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('.'));
    code.map(str::to_owned).collect()
}

/// Builds a function, whose code must be that of its namesake in a script.
fn build_as_script(compiler: Compiler, path: &str, name: &str, body: fn(&Builder)) -> Compilation {
    let built = compiler.build(name, body).unwrap_or_else(|error| panic!("{error}"));
    let compiler = compiler.define("M", M).define("N", N).define("K", K);
    let scripted = compiler.compile_all(&Script::load(path).unwrap(), &[name]).unwrap();
    let [found, expected] = [&built, &scripted].map(|compilation| instructions(compilation).join("\n"));
    assert!(expected.lines().count() > 100, "{expected}");
    assert!(found == expected, "{}", similar::TextDiff::from_lines(&expected, &found).unified_diff());
    built
}

fn operands<'b>(f: &'b Builder, [a, b, c]: [&str; 3]) -> [Array<'b>; 3] {
    [f.tensor(a, DType::F16, (M, K)), f.tensor(b, DType::F16, (N, K)), f.output(c, DType::F16, (M, N))]
}

fn ping_pong<'b>(f: &'b Builder) {
    use rocm::{lang, op};
    let [a, b, c] = operands(f, ["a", "b", "c"]);
    let (rows, columns) = (M.div_ceil(256), N.div_ceil(256));
    let workers = rows * columns;
    f.kernel(workers, 512, |worker| {
        let pool = f.pool();
        let [left, right] = [(); 2].map(|()| lang::operand_tile(f, DType::F16, (256, 64), Some(pool)));
        let [next_a, next_b, ws] = ["next_a", "next_b", "ws"].map(|name| f.local(name, DType::F16, (4, 8)));
        let xs = f.local("xs", DType::F16, (8, 8));
        let acc = f.local("acc", DType::F32, (8, 4, 4));
        let t = f.thread();
        let (down, across) = (t.floor_div(256) * 128, t.floor_div(64) % 4 * 64);

        let each = |blocks, body: &dyn Fn(Value<'b>, Value<'b>)| {
            f.unrolled(blocks, |i| f.unrolled(8, |j| body(i, j)))
        };
        let load = |staged: Array, x: Array, row: Value, k: Value| {
            each(0..4, &|i, j| {
                staged.store((i, j), x[(row + i * 64 + t.floor_div(8), k * 64 + t % 8 * 8 + j)])
            });
        };
        let store = |staged: Array, tile: Array| {
            each(0..4, &|i, j| tile.store((i * 64 + t.floor_div(8), t % 8 * 8 + j), staged[(i, j)]));
        };
        let read = |operands: Array, tile: Array, row: Value, step: i32, blocks| {
            let lane = t % 64;
            each(blocks, &|block, j| {
                let at = (row + block * 16 + lane % 16, step * 32 + lane.floor_div(16) * 8 + j);
                operands.store((block, j), tile[at]);
            });
        };
        let multiply = |first: i32| {
            lang::hand_over(f, true);
            f.unrolled(f.range(0, 8).step_by(4), |k| {
                f.unrolled(first..first + 4, |i| {
                    f.unrolled(4, |j| {
                        let sums = acc[(i, j, ..)];
                        sums.store_each(op::mfma_f32_16x16x16_f16(
                            f,
                            ws[(j, k..k + 4)],
                            xs[(i, k..k + 4)],
                            sums,
                        ));
                    });
                });
            });
            lang::hand_over(f, false);
        };

        f.serial(schedulers::turns(f, rows * columns, workers, worker), |turn| {
            let [row, column] = schedulers::banded(f, worker + turn * workers, (rows, columns), 8);
            acc.clear();
            load(next_a, a, row * 256, f.constant(0));
            load(next_b, b, column * 256, f.constant(0));
            store(next_a, left);
            store(next_b, right);
            lang::begin_ping_pong(f);
            f.serial(K.div_ceil(64), |k| {
                load(next_a, a, row * 256, k + 1);
                read(ws, right, across, 0, 0..4);
                read(xs, left, down, 0, 0..4);
                multiply(0);
                load(next_b, b, column * 256, k + 1);
                read(xs, left, down, 0, 4..8);
                multiply(4);
                read(ws, right, across, 1, 0..4);
                read(xs, left, down, 1, 0..8);
                multiply(0);
                store(next_a, left);
                store(next_b, right);
                multiply(4);
            });
            lang::end_ping_pong(f);
            f.unrolled(8, |i| {
                f.unrolled(4, |j| {
                    f.unrolled(4, |n| {
                        let m = row * 256 + down + i * 16 + t % 16;
                        c.store(
                            (m, column * 256 + across + j * 16 + (t % 64).floor_div(16) * 4 + n),
                            acc[(i, j, n)],
                        );
                    });
                });
            });
        });
    });
}

#[test]
fn ping_pong_multiplies() {
    let gpu = rocm::target_tags::MI355X;
    let built =
        build_as_script(Compiler::new().target(gpu).unwrap(), "examples/ping_pong.py", "gemm", ping_pong);
    let device = wavetile::emulator(gpu).unwrap();
    let [a, b] = [(M, 7), (N, 5)]
        .map(|(rows, period)| Vec::from_iter((0..rows * K).map(|n| (n % period) as f32 - 2.0)));
    let [left, right] = [&a, &b].map(|values| {
        let halves = Vec::from_iter(values.iter().copied().map(f16::from_f32));
        device
            .upload(&HostTensor::from_slice(&[(values.len() / K) as u64, K as u64], &halves).unwrap())
            .unwrap()
    });
    let gemm = device.load(built.module()).unwrap().function("gemm").unwrap();
    let c = gemm.call(args![&left, &right]).unwrap().single().unwrap().download().unwrap();
    let dot = |a: &[f32], b: &[f32]| f16::from_f32(a.iter().zip(b).map(|(a, b)| a * b).sum());
    assert!(
        c.to_vec::<f16>().unwrap().into_iter().eq(a.chunks(K).flat_map(|a| b.chunks(K).map(|b| dot(a, b))))
    );
}

fn hopper(f: &Builder) {
    use cuda::{lang, op};
    let [x, w, y] = operands(f, ["x", "w", "y"]);
    let (stages, clusters) = (4, 66);
    let (rows, columns, iterations) = (M.div_ceil(256), N.div_ceil(256), K.div_ceil(64));
    f.kernel(2 * clusters, 384, |b| {
        op::cluster_size(f, 2);
        let [xs, ws, ys] = [(stages, 128, 64), (stages, 256, 64), (8, 16, 64)]
            .map(|shape| lang::operand_tile(f, DType::F16, shape, None));
        let ring = lang::Pipeline::new(f, stages, 16);
        let [x_map, w_map] =
            [x, w].map(|from| op::tensor_map(f, from.at((0, 0)), 128, 64, lang::swizzle_bytes(f, xs)));
        let y_map = op::tensor_map_for_stores(f, y.at((0, 0)), 16, 64, 128);
        let (rank, warp, lane) = (b % 2, lang::warp(f), f.lane());
        let turns = schedulers::turns(f, rows * columns, clusters, b.floor_div(2));
        let place = |turn: Value| schedulers::banded(f, b.floor_div(2) + turn * clusters, (rows, columns), 8);
        op::cluster_sync(f);
        let produce = || {
            op::setmaxnreg_dec(f, 40);
            f.when(warp.equals(8).and(|| op::elect_sync(f)), || {
                f.serial(turns, |turn| {
                    f.serial(iterations, |k| {
                        let [row, column] = place(turn);
                        let stage = ring.acquire(turn * iterations + k, (128 + 256) * 64 * 2);
                        let (full, at) = (ring.full(stage), [k * 64, row * 256 + rank * 128]);
                        op::cp_async_bulk_tensor_load_2d(f, xs.at((stage, 0, 0)), x_map, full, at);
                        let (to, at) = (ws.at((stage, rank * 128, 0)), [k * 64, column * 256 + rank * 128]);
                        op::cp_async_bulk_tensor_multicast_2d(f, to, w_map, full, at, 0b11);
                    });
                });
            });
        };
        let consume = || {
            op::setmaxnreg_inc(f, 232);
            let acc = f.local("acc", DType::F32, 128);
            f.unrolled(128, |register| acc.store(register, 0));
            f.serial(turns, |turn| {
                f.serial(iterations, |k| {
                    let stage = ring.wait(turn * iterations + k);
                    op::wgmma_fence(f);
                    f.unrolled(4, |step| {
                        let a = lang::descriptor(f, xs, (stage, warp.floor_div(4) * 64, step * 16), false);
                        let b = lang::descriptor(f, ws, (stage, 0, step * 16), false);
                        let adds = (k + step).greater_than(0);
                        acc.store_each(op::wgmma_ss_m64nk16_f32_f16_f16(f, 256, acc, a, b, adds, 0, 0));
                    });
                    op::wgmma_commit_group(f);
                    op::wgmma_wait_group(f, 1);
                    f.when(k.greater_than(0), || ring.release(turn * iterations + k - 1, 2));
                });
                lang::wgmma_wait(f, acc);
                ring.release(turn * iterations + iterations - 1, 2);
                let [row, column] = place(turn);
                for piece in 0..4 {
                    op::cp_async_bulk_wait_group_read(f, 0);
                    op::warp_sync(f);
                    for block in 0..4 {
                        let values =
                            Vec::from_iter((0..8).map(|n| acc[piece * 32 + block * 8 + n].cast(DType::F16)));
                        let to = ys.at((warp, lane % 16, block * 16 + lane.floor_div(16) * 8));
                        op::stmatrix_sync_aligned_m8n8_x4_shared_b16(f, to, values);
                    }
                    op::fence_proxy_async(f);
                    op::warp_sync(f);
                    f.when(op::elect_sync(f), || {
                        let at = [column * 256 + piece * 64, row * 256 + rank * 128 + warp * 16];
                        op::cp_async_bulk_tensor_store_2d(f, ys.at((warp, 0, 0)), y_map, at);
                        op::cp_async_bulk_commit_group(f);
                    });
                }
            });
            op::cp_async_bulk_wait_group_read(f, 0);
        };
        f.either(warp.at_least(8), produce, consume);
        op::cluster_sync(f);
    });
}

#[test]
fn hopper_s_gemm_is_the_script_s() {
    build_as_script(Compiler::new().target("sm_90a").unwrap(), "examples/by_hand.py", "hopper", hopper);
}

fn blackwell(f: &Builder) {
    use cuda::{lang, op};
    let [x, w, y] = operands(f, ["x", "w", "y"]);
    f.kernel((N.div_ceil(256), M.div_ceil(128)), 128, |(bx, by)| {
        let [xs, ws] = [128, 256].map(|rows| lang::operand_tile(f, DType::F16, (4, rows, 64), None));
        let (ring, done) = (lang::Pipeline::new(f, 4, 1), lang::barriers(f, 1, 1));
        let mut pool = lang::TensorMemory::new(f, 256);
        let (acc, warp) = (pool.take(256), lang::warp(f));
        let [x_map, w_map] =
            [(x, 128), (w, 256)].map(|(from, rows)| op::tensor_map(f, from.at((0, 0)), rows, 64, 128));
        let leads = |which: i32| warp.equals(which).and(|| op::elect_sync(f));
        f.when(leads(0), || {
            f.serial(K.div_ceil(64), |k| {
                let stage = ring.acquire(k, (128 + 256) * 64 * 2);
                op::cp_async_bulk_tensor_load_2d(
                    f,
                    xs.at((stage, 0, 0)),
                    x_map,
                    ring.full(stage),
                    [k * 64, by * 128],
                );
                op::cp_async_bulk_tensor_load_2d(
                    f,
                    ws.at((stage, 0, 0)),
                    w_map,
                    ring.full(stage),
                    [k * 64, bx * 256],
                );
            });
        });
        f.when(leads(1), || {
            f.serial(K.div_ceil(64), |k| {
                let stage = ring.wait(k);
                op::tcgen05_fence_after_thread_sync(f);
                f.unrolled(4, |step| {
                    let [a, b] = [xs, ws].map(|tile| lang::descriptor(f, tile, (stage, 0, step * 16), false));
                    let description = lang::mma_description(f, DType::F16, [128, 256], [false; 2]);
                    op::tcgen05_mma_f16(f, acc, a, b, description, (k + step).greater_than(0));
                });
                op::tcgen05_commit(f, ring.empty(stage));
            });
            op::tcgen05_commit(f, done.at(0));
        });
        op::warp_sync(f);
        op::mbarrier_wait(f, done.at(0), 0);
        op::tcgen05_fence_after_thread_sync(f);
        f.serial(8, |piece| {
            for (n, value) in
                op::tcgen05_ld_x32(f, acc + ((warp * 32) << 16) + piece * 32).into_iter().enumerate()
            {
                y.store((by * 128 + f.thread(), bx * 256 + piece * 32 + n), value);
            }
        });
        pool.free();
    });
}

#[test]
fn blackwell_s_gemm_is_the_script_s() {
    build_as_script(
        Compiler::new().target("sm_100a").unwrap(),
        "examples/by_hand.py",
        "blackwell",
        blackwell,
    );
}

#[wavetile::device]
fn take_too_much(f: &Builder) {
    let mut pool = cuda::lang::TensorMemory::new(f, 64);
    let [first, second] = [pool.take(48), pool.take(16)];
    let [found, expected] = [second, first + 48].map(|address| address.to_string());
    assert_eq!(found, expected);
    pool.take(1);
}

#[test]
fn tensor_memory_counts_its_columns() {
    let outcome = Compiler::new()
        .target("sm_100a")
        .unwrap()
        .build("greedy", |f| f.kernel(1, 128, |_| take_too_much(f)));
    assert!(outcome.unwrap_err().to_string().contains("too few columns"));
}

#[test]
fn a_thief_and_a_grid_barrier_compile() {
    use cuda::lang;
    let built = Compiler::new().target("sm_100a").unwrap().build("steal", |f| {
        let (counter, y) = (f.tensor("counter", DType::I32, 1), f.output("y", DType::I32, (128, 256)));
        f.kernel(4, 256, |_| {
            let [row, column] = lang::accumulator_element(f, 3);
            y.store((lang::warpgroup(f) * 64 + row, column), lang::Thief::new(f).steal(0));
            lang::grid_sync(f, counter, 0, 4);
        });
    });
    let ptx = built.unwrap().assembly().unwrap();
    assert!(ptx.contains("clusterlaunchcontrol.try_cancel") && ptx.contains("red.release.gpu"), "{ptx}");
}

#[wavetile::kernel]
fn fetch(f: &Builder, x: Tensor<i32, 48, 64>) -> Tensor {
    let y = f.empty(DType::I32, (32, 32));
    for _ in f.kernel(1, 128) {
        let tile = rocm::lang::operand_tile(f, DType::I32, (2, 32, 32), None);
        let issued = rocm::lang::fetch(f, x, (8, 32), tile, 1, 2);
        rocm::lang::landed(f, issued - 2);
        let wave = rocm::op::readlane(f, rocm::lang::wave(f), 0);
        for n in f.unrolled(8) {
            let at = (wave * 16 + n * 2 + f.lane() / 32, f.lane() % 32);
            y[at] = tile[(1, at)];
        }
    }
    y
}

#[test]
fn a_fetch_lands_in_its_stage() {
    let device = wavetile::emulator("gfx950").unwrap();
    let x = device.upload(&HostTensor::from_slice(&[48, 64], &Vec::from_iter(0..48 * 64)).unwrap()).unwrap();
    let y = fetch::new(&device).launch(&x).unwrap().download().unwrap();
    assert_eq!(
        y.to_vec::<i32>().unwrap(),
        Vec::from_iter((8..40).flat_map(|row| row * 64 + 32..row * 64 + 64))
    );
}

#[test]
fn the_schedulers_deal_as_they_say() {
    let built = Compiler::new().target("gfx942").unwrap().build("deal", |f| {
        let known = |values: &[Value]| Vec::from_iter(values.iter().map(|value| value.known().unwrap()));
        assert_eq!(schedulers::turns(f, 10, 4, 2).known(), Some(2));
        assert_eq!(known(&schedulers::banded(f, 9, (5, 3), 2)), [3, 1]);
        assert_eq!(known(&schedulers::banded_parts(f, 29, (5, 3), 3, 2)), [3, 1, 2]);
        assert_eq!(known(&schedulers::remote_first(f, 3, (8, 3), 1, 4, 2)), [5, 1]);
        assert_eq!(known(&schedulers::longest_first(f, 7, 10, 3)), [7, 1]);
        // The second of four workers has iterations 8 to 15 of three tiles of ten.
        let share = schedulers::StreamK::new(f, 3, 10, 4, 1);
        assert_eq!(share.parts().known(), Some(2));
        assert_eq!([0, 1].map(|number| known(&share.part(number))), [[0, 8, 2], [1, 0, 6]]);
        f.fail("checked");
    });
    assert_eq!(built.unwrap_err().message(), "checked");
}
