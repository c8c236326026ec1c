// Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference::
functions! {
    /// `activation(correlate(x, w) + bias)`.
    ///
    /// - `x`: `(B, H, W, C * groups)` of `dtype`
    /// - `w`: `(K, R, S, C)` of `dtype`
    conv2d(x = "x", w = "w"; ) -> 1, Conv2d {
        tensor bias: "`(K,)` of `result_type(dtype)`",
        option stride: impl PerAxis = "`1`",
        option padding: impl PerAxis = "`0`",
        option dilation: impl PerAxis = "`1`",
        option activation: Activation = "none",
        option dtype: DType = "read from the tensors",
        option groups: usize = "`1`",
        option flip: bool = "`false`",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// The gradient of images of `H` by `W`. Each phase of a stride has its own tiles, to skip the zeros.
    ///
    /// - `dy`: `(B, P, Q, K)` of `dtype`
    /// - `w`: `(K, R, S, C)` of `dtype`
    /// - `height`: `H`
    /// - `width`: `W`
    conv2d_data_gradient(dy = "dy", w = "w"; height = "H": usize, width = "W": usize) -> 1, Conv2dDataGradient {
        option stride: impl PerAxis = "`1`",
        option padding: impl PerAxis = "`0`",
        option dilation: impl PerAxis = "`1`",
        option dtype: DType = "read from the tensors",
        option groups: usize = "`1`",
        option flip: bool = "`false`",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// The gradient of filters of `R` by `S`.
    ///
    /// Narrow groups are multiplied several at a time, as if they were one, and the sums across them are dropped.
    ///
    /// - `x`: `(B, H, W, C * groups)` of `dtype`
    /// - `dy`: `(B, P, Q, K)` of `dtype`
    /// - `filter_height`: `R`
    /// - `filter_width`: `S`
    conv2d_weight_gradient(x = "x", dy = "dy"; filter_height = "R": usize, filter_width = "S": usize) -> 1, Conv2dWeightGradient {
        option stride: impl PerAxis = "`1`",
        option padding: impl PerAxis = "`0`",
        option dilation: impl PerAxis = "`1`",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "the function's choice",
        option groups: usize = "`1`",
        option flip: bool = "`false`",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
        option split_k: usize = "the function's choice",
    }
    /// Multi-head latent attention: a token's whole row is its key, and the first `latent` are its value.
    ///
    /// - `q`: `(B, H, D)` of `dtype`
    /// - `cache`: `(pages, page, D)` of `dtype`
    /// - `table`: `(B, width)` of `int32`
    /// - `lengths`: `(B,)` of `int32`
    mla_decode(q = "q", cache = "cache", table = "table", lengths = "lengths"; scale = "scale": f64) -> 1, MlaDecode {
        option latent: usize = "`512`",
        option dtype: DType = "read from the tensors",
        option block_h: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option splits: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "`2`",
    }
    /// `softmax(scale * q @ k.T) @ v`. The query heads that share a key head read it once.
    ///
    /// - `q`: `(B, H, D)` of `dtype`
    /// - `k_cache`: `(pages, page, G, D)` of `dtype`
    /// - `v_cache`: `(pages, page, G, V)` of `dtype`
    /// - `table`: `(B, width)` of `int32`
    /// - `lengths`: `(B,)` of `int32`
    paged_attention(q = "q", k_cache = "k_cache", v_cache = "v_cache", table = "table", lengths = "lengths"; ) -> 1, PagedAttention {
        option scale: f64 = "the function's choice",
        option dtype: DType = "read from the tensors",
        option block_n: usize = "the function's choice",
        option splits: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "`2`",
    }
    /// Puts token `t` in place `slots[t] % page` of page `slots[t] // page`. A negative slot drops it.
    ///
    /// - `k`: `(M, G, D)` of `dtype`
    /// - `v`: `(M, G, V)` of `dtype`
    /// - `k_cache`: `(pages, page, G, D)` of `dtype`
    /// - `v_cache`: `(pages, page, G, V)` of `dtype`
    /// - `slots`: `(M,)` of `int32`
    store_in_cache(k = "k", v = "v", k_cache = "k_cache", v_cache = "v_cache", slots = "slots"; ) -> 0, StoreInCache {
        option dtype: DType = "read from the tensors",
        option threads: usize = "`128`",
    }
    /// The weighted sum of each token's `top_k` rows. A row of weight zero adds nothing, whatever it holds.
    ///
    /// - `x`: `(M * top_k, N)` of `dtype`
    /// - `weights`: `(M, top_k)` of `float32`
    combine_experts(x = "x", weights = "weights"; ) -> 1, CombineExperts {
        option dtype: DType = "read from the tensors",
        option threads: usize = "`256`",
    }
    /// `c[p] = a[p] @ b[g].T` for each `p` from `offsets[g]` up to `offsets[g + 1]`.
    ///
    /// With `order`, it is `c[order[p]] = a[order[p] // top_k] @ b[g].T`, so tokens need not be moved. The rows
    /// of any other `p` are padding, and get zeros.
    ///
    /// - `a`: `(M, K)` of `dtype`
    /// - `b`: `(G, N, K)` of `dtype`
    /// - `offsets`: `(G + 1,)` of `int32`
    grouped_gemm(a = "a", b = "b", offsets = "offsets"; ) -> 1, GroupedGemm {
        tensor order: "`(M * top_k,)` of `int32`",
        option top_k: usize = "`1`",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "the function's choice",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// The places in the flattened `experts`, stably sorted, and where each of `E` experts starts.
    ///
    /// A negative expert is padding, whose places come first.
    ///
    /// - `experts`: `(M, top_k)` of `int32`
    /// - `expert_count`: `E`
    sort_by_expert(experts = "experts"; expert_count = "E": usize) -> 2, SortByExpert {
        option chunk: usize = "`1024`",
        option threads: usize = "`256`",
    }
    /// The `top_k` largest softmax probabilities of each row, largest first, and their experts.
    ///
    /// With `normalize`, those that are chosen sum to 1. Of equal logits the first wins.
    ///
    /// - `logits`: `(M, E)` of `dtype`
    top_k_routing(logits = "logits"; ) -> 2, TopKRouting {
        option top_k: usize = "`2`",
        option normalize: bool = "`true`",
        option dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "`256`",
    }
    /// `softmax(scale * q @ k.T) @ v`, and the logarithm of each softmax's sum, as (batch, heads, tokens).
    ///
    /// A query sees at most `window` keys. One that sees none gives zeros.
    ///
    /// - `q`: `(B, S, H, D)` of `dtype`
    /// - `k`: `(B, L, G, D)` of `dtype`
    /// - `v`: `(B, L, G, V)` of `dtype`
    attention(q = "q", k = "k", v = "v"; ) -> 2, Attention {
        tensor q_offsets: "`(dynamic('sequences') + 1,)` of `int32`",
        tensor k_offsets: "`(dynamic('sequences') + 1,)` of `int32`",
        option causal: bool = "`false`",
        option window: usize = "none",
        option scale: f64 = "the function's choice",
        option dtype: DType = "read from the tensors",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "`2`",
    }
    /// The gradients of `q`, `k` and `v`, from the results of `attention` and the gradient `do` of its output.
    ///
    /// One kernel sums over queries. Where atomic additions are fast, it also adds its keys' share to `dq`.
    /// Otherwise, or if `deterministic`, another kernel sums over keys.
    ///
    /// - `q`: `(B, S, H, D)` of `dtype`
    /// - `k`: `(B, L, G, D)` of `dtype`
    /// - `v`: `(B, L, G, V)` of `dtype`
    /// - `o`: `(B, S, H, V)` of `dtype`
    /// - `lse`: `(B, H, S)` of `float32`
    /// - `d_o`: `(B, S, H, V)` of `dtype`
    attention_backward(q = "q", k = "k", v = "v", o = "o", lse = "lse", d_o = "do"; ) -> 3, AttentionBackward {
        tensor q_offsets: "`(dynamic('sequences') + 1,)` of `int32`",
        tensor k_offsets: "`(dynamic('sequences') + 1,)` of `int32`",
        option causal: bool = "`false`",
        option window: usize = "none",
        option scale: f64 = "the function's choice",
        option dtype: DType = "read from the tensors",
        option deterministic: bool = "`false`",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// `a[i] @ b[i]` for each `i`.
    ///
    /// - `a`: `(B, K, M) if transpose_a else (B, M, K)` of `dtype`
    /// - `b`: `(B, N, K) if transpose_b else (B, K, N)` of `dtype`
    batched_gemm(a = "a", b = "b"; ) -> 1, BatchedGemm {
        option transpose_a: bool = "`false`",
        option transpose_b: bool = "`false`",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "the function's choice",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// `activation(a @ b + bias) + residual`.
    ///
    /// - `a`: `(K, M) if transpose_a else (M, K)` of `dtype`
    /// - `b`: `(N, K) if transpose_b else (K, N)` of `dtype`
    gemm(a = "a", b = "b"; ) -> 1, Gemm {
        tensor bias: "`(N,)` of `out_dtype`",
        tensor residual: "`(M, N)` of `out_dtype`",
        option transpose_a: bool = "`false`",
        option transpose_b: bool = "`false`",
        option activation: Activation = "none",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "the function's choice",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
        option split_k: usize = "the function's choice",
    }
    /// `activation(x @ w.T + bias) + residual` for a few rows of `x`, at the speed of memory.
    ///
    /// With `gate`, it is `activation(x @ gate.T) * (x @ w.T + bias) + residual`. With `norm_weight`, `x` first
    /// goes through an RMS norm.
    ///
    /// - `x`: `(M, K)` of `dtype`
    /// - `w`: `(N, K)` of `dtype`
    gemv(x = "x", w = "w"; ) -> 1, Gemv {
        tensor bias: "`(N,)` of `out_dtype`",
        tensor residual: "`(M, N)` of `out_dtype`",
        tensor gate: "`(N, K)` of `dtype`",
        tensor norm_weight: "`(K,)` of `dtype`",
        option activation: Activation = "none",
        option epsilon: f64 = "`1e-6`",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "the function's choice",
        option block_n: usize = "the function's choice",
        option lanes: usize = "the function's choice",
        option threads: usize = "`256`",
    }
    /// `activation((x - mean) / sqrt(variance + epsilon) * weight + bias)`, with the channels last.
    ///
    /// - `x`: `(M, C)` of `dtype`
    /// - `mean`: `(C,)` of `float32`
    /// - `variance`: `(C,)` of `float32`
    /// - `weight`: `(C,)` of `float32`
    /// - `bias`: `(C,)` of `float32`
    batch_norm(x = "x", mean = "mean", variance = "variance", weight = "weight", bias = "bias"; ) -> 1, BatchNorm {
        option activation: Activation = "none",
        option epsilon: f64 = "`1e-5`",
        option dtype: DType = "read from the tensors",
        option threads: usize = "`256`",
        option each: usize = "`16`",
    }
    /// `table[ids]`. A negative id is padding, and gives zeros.
    ///
    /// - `table`: `(V, N)` of `dtype`
    /// - `ids`: `(M,)` of `id_dtype`
    embedding(table = "table", ids = "ids"; ) -> 1, Embedding {
        option dtype: DType = "read from the tensors",
        option id_dtype: DType = "read from the tensors",
        option threads: usize = "`256`",
        option each: usize = "`8`",
    }
    /// Turns the first `R` pairs of each head by the angles of its token's position, and copies the rest.
    ///
    /// A pair is elements `j` and `j + R`, or with `interleaved`, `2 * j` and `2 * j + 1`.
    ///
    /// - `x`: `(M, H, D)` of `dtype`
    /// - `positions`: `(M,)` of `int32`
    /// - `cos`: `(P, R)` of `float32`
    /// - `sin`: `(P, R)` of `float32`
    rotary(x = "x", positions = "positions", cos = "cos", sin = "sin"; ) -> 1, Rotary {
        option interleaved: bool = "`false`",
        option dtype: DType = "read from the tensors",
        option threads: usize = "`256`",
        option each: usize = "`8`",
    }
    /// `activation(x) * up`. Without `up`, the two are the halves of each row of `x`.
    ///
    /// - `x`: `(M, N)` of `dtype`
    swiglu(x = "x"; ) -> 1, Swiglu {
        tensor up: "`(M, N)` of `dtype`",
        option activation: Activation = "`silu`",
        option dtype: DType = "read from the tensors",
        option threads: usize = "`256`",
        option each: usize = "`8`",
    }
    /// `a` has a scale for each `group` elements of a row, and `b` one for each square of that side.
    ///
    /// - `a`: `(M, K)` of `dtype`
    /// - `b`: `(N, K)` of `dtype`
    /// - `a_scale`: `(M, ceildiv(K, group))` of `float32`
    /// - `b_scale`: `(ceildiv(N, group), ceildiv(K, group))` of `float32`
    gemm_fp8(a = "a", b = "b", a_scale = "a_scale", b_scale = "b_scale"; ) -> 1, GemmFp8 {
        option group: usize = "`128`",
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "`bfloat16`",
        option block_m: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
    }
    /// Each byte of `b` holds two weights, the first in its low bits. A weight is `(nibble - zero) * scale`.
    ///
    /// Each `group` weights of a row have a scale and a zero, which is 8 if there are no `zeros`.
    ///
    /// - `a`: `(M, K)` of `dtype`
    /// - `b`: `(N, K // 2)` of `uint8`
    /// - `scales`: `(N, ceildiv(K, group))` of `dtype`
    gemm_int4(a = "a", b = "b", scales = "scales"; ) -> 1, GemmInt4 {
        tensor zeros: "`(N, ceildiv(K, group))` of `dtype`",
        option group: usize = "`128`",
        option dtype: DType = "read from the tensors",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
        option split_k: usize = "the function's choice",
        option widen: bool = "the function's choice",
    }
    /// Each 32 elements of a row have a scale, a byte `e` that stands for 2 ** (e - 127). `a` may be 8-bit.
    ///
    /// - `a`: `(M, K)` of `dtype`
    /// - `b`: `(N, K)` of `float4_e2m1fn`
    /// - `a_scale`: `(M, K // 32)` of `a_scale_dtype`
    /// - `b_scale`: `(N, K // 32)` of `b_scale_dtype`
    gemm_mxfp4(a = "a", b = "b", a_scale = "a_scale", b_scale = "b_scale"; ) -> 1, GemmMxfp4 {
        option dtype: DType = "read from the tensors",
        option out_dtype: DType = "`bfloat16`",
        option block_m: usize = "the function's choice",
        option block_n: usize = "the function's choice",
        option block_k: usize = "the function's choice",
        option threads: usize = "the function's choice",
        option stages: usize = "the function's choice",
        option widen: bool = "the function's choice",
        option a_scale_dtype: DType = "read from the tensors",
        option b_scale_dtype: DType = "read from the tensors",
    }
    /// The first place of each row's largest element. NaNs are ignored.
    ///
    /// - `x`: `(M, N)` of `dtype`
    argmax(x = "x"; ) -> 1, Argmax {
        option dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "the function's choice",
    }
    /// Each row's loss, and with `gradient` that of its logits. A negative label gives zeros.
    ///
    /// - `logits`: `(M, N)` of `dtype`
    /// - `labels`: `(M,)` of `label_dtype`
    cross_entropy(logits = "logits", labels = "labels"; ) -> n, CrossEntropy {
        option gradient: bool = "`false`",
        option dtype: DType = "read from the tensors",
        option label_dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "the function's choice",
    }
    /// Standardises each row. A `residual` is added first, and the sum is returned too.
    ///
    /// - `x`: `(M, N)` of `dtype`
    /// - `weight`: `(N,)` of `dtype`
    /// - `bias`: `(N,)` of `dtype`
    layer_norm(x = "x", weight = "weight", bias = "bias"; ) -> n, LayerNorm {
        tensor residual: "`(M, N)` of `dtype`",
        option epsilon: f64 = "`1e-5`",
        option dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "the function's choice",
    }
    /// Divides each row by its root mean square. A `residual` is added first, and the sum is returned too.
    ///
    /// - `x`: `(M, N)` of `dtype`
    /// - `weight`: `(N,)` of `dtype`
    rms_norm(x = "x", weight = "weight"; ) -> n, RmsNorm {
        tensor residual: "`(M, N)` of `dtype`",
        option epsilon: f64 = "`1e-6`",
        option dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "the function's choice",
    }
    /// The softmax of each row.
    ///
    /// - `x`: `(M, N)` of `dtype`
    softmax(x = "x"; ) -> 1, Softmax {
        option dtype: DType = "read from the tensors",
        option rows: usize = "the function's choice",
        option threads: usize = "the function's choice",
    }
}
