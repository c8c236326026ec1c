"""TileLang's portable examples, with small sizes and with inputs that mean something.

A row is a file under `examples/` and its settings, as `NAME=VALUE` words. Every kernel function
in the file is run. A setting goes to each function that has a compile-time argument, a size or an
input of that name; `FUNCTION.NAME=VALUE` goes to one function alone, and `$NAME=VALUE` sets one of
the file's own constants. An input's value is an
expression over the names in `inputs.py` and the sizes.
"""

# For the names that a function has no value for, unless its row gives another.
DEFAULTS = """
M=96 N=160 K=192 m=70 n=90 k=100 block_M=64 block_N=64 block_K=32 num_stages=2 threads=128
thread_num=128 enable_rasteration=True trans_A=False trans_B=True
dtype=float16 in_dtype=float16 out_dtype=float16 accum_dtype=float32
batch=2 batch_size=2 heads=2 seq_len=128 seq_q=128 seq_kv=128 dim=32 dim_qk=32 dim_v=32 is_causal=True
groups=2 head_kv=1 UQ=170 UKV=170 total_q=170 total_kv=170 N_CTX=100 max_seq_len=100
cu_seqlens_q=[0,70,170] cu_seqlens_k=[0,70,170] max_seqlen_q=100
B=1 S=128 H=2 DK=64 DV=64 chunk_size=64 input_dtype=bfloat16 output_dtype=bfloat16
gate_dtype=float32 state_dtype=float32 do_dtype=bfloat16 da_dtype=float32
use_g=True use_gk=True use_initial_state=True store_final_state=True save_new_value=True
"""

CONVOLUTION = "N=2 C=16 H=9 W=9 F=96 K=3 S=1 D=1 P=1"
BLOCK_CAUSAL = "dim=64 seq_len=256 dllm_block=16 softmax_scale=0.2"
SPARSE_DECODE = (
    "heads=8 heads_kv=2 block_N=32 block_H=16 num_split=2 max_selected_blocks=4 max_cache_seqlen=192 "
    "cache_seqlens=[190,170] block_indices=[5,3,1,0]"
)
MLA = (
    "heads=32 kv_head_num=1 seqlen_kv=256 dim=64 pe_dim=32 block_N=64 block_H=16 num_split=2 "
    "softmax_scale=0.1"
)
MLA_BY_HAND = "heads=64 kv_head_num=1 seqlen_kv=512 dim=64 pe_dim=64 block_N=64 block_H=64"
SPARSE_BY_HAND = (
    "batch=1 heads=64 seq_len=2 seq_len_kv=300 dim=64 tail_dim=64 topk=256 kv_stride=1 "
    "q_start_index_s=299 Indices=below(300)"
)
NSA = "batch=1 heads=16 groups=16 seq_len=64 block_size=32 selected_blocks=2 BlockIndices=[0,1]"
SPARSE_MLA = (
    "batch=1 B=1 heads=16 H=16 seq_len=6 S=6 seq_len_kv=80 S_kv=80 dim=64 D=64 tail_dim=32 D_tail=32 "
    "topk=64 block_I=32 threads=128 Indices=below(6)"
)
PACKED = "batch_plus_one=2 B_plus_one=2 Offsets=[0,6] TokenIndices=tokens(6)"
WINDOWS = "CuSeqLenKS=below(20) CuSeqLenKE=200+below(50)"
GROUPED = "batch_sizes=[70,40] batch_offsets=[0,70] batch_padded_offsets=[0,128]"
CHUNKS = "scale=0.125 block_DK=32 block_DV=32 threads=128 num_stages=1"
MAMBA = "batch=1 seqlen=128 chunk_size=64 ngroups=1 nheads=2 headdim=64 dstate=64 block_K=32 block_Dstate=64"
SMALL_TILES = "block_M=64 block_N=32"

CASES = {
    "analyze/example_conv_analyze": CONVOLUTION,
    "analyze/example_gemm_analyze": "$M=96 $N=160 $K=192",
    "attention_sink/example_gqa_sink_bwd_bhsd": "",
    "attention_sink/example_gqa_sink_bwd_varlen": "",
    "attention_sink/example_gqa_sink_fwd_varlen": "",
    "attention_sink/example_mha_sink_bwd_bhsd": "",
    "attention_sink/example_mha_sink_fwd_bhsd": "",
    "block_causal_attention/block_causal_attention": BLOCK_CAUSAL,
    "block_causal_attention/block_causal_attention_varlen": BLOCK_CAUSAL
    + " total_tokens=384 cu_seqlens=[0,128,384] max_seqlen=256",
    "blocksparse_attention/example_tilelang_block_sparse_attn": "downsample_len=2 BlockSparseMask=1",
    "blocksparse_attention/example_tilelang_sparse_gqa_decode_paged": SPARSE_DECODE
    + " page_block_size=64 num_pages=6 max_num_blocks_per_seq=3 block_table=[4,0,2,1,5,3]",
    "blocksparse_attention/example_tilelang_sparse_gqa_decode_varlen_indice": SPARSE_DECODE,
    "blocksparse_attention/example_tilelang_sparse_gqa_decode_varlen_mask": SPARSE_DECODE
    + " num_blocks=6 block_mask=[1,0,1,1,1,0]",
    "blocksparse_gemm/example_blocksparse_gemm": "M=128 N=128 BlockMask=below(2)",
    "cast/example_group_per_split_token_cast_to_fp8": "M=48 N=256 BG=2 M_max=32 blk_m=8 batch_sizes=[32,16]",
    "cast/example_per_token_cast_to_fp8": "M=24 N=256 blk_m=8",
    "convolution/example_convolution": CONVOLUTION,
    "convolution/example_convolution_autotune": CONVOLUTION,
    "deepseek_deepgemm/example_deepgemm_fp8_2xAcc": "M=256 N=128 K=256 in_dtype=float8_e4m3fn "
    "out_dtype=bfloat16",
    "deepseek_mhc/example_mhc_bwd": "n_stream=4 seqlen=16 tilesize=8 out=0.25",
    "deepseek_mhc/example_mhc_post": "hc=4 hidden=512 h_blk=256 num_tokens=3",
    "deepseek_mhc/example_mhc_pre": "hidden_size=1024 rms_eps=1e-6 hc_pre_eps=1e-6 hc_sinkhorn_eps=1e-6 "
    "hc_post_mult_value=1.0 sinkhorn_repeat=3 n_splits=2 num_tokens=40 hc_mult3=24 hc_hidden_size=256 "
    "hidden_block=128 gemm_out_sqrsum=500+below(100)",
    "deepseek_mla/example_mla_decode": MLA,
    "deepseek_mla/example_mla_decode_paged": MLA
    + " h_q=32 h_kv=1 max_seqlen_pad=256 dv=64 dpe=32 block_size=64 block_table=count() "
    "cache_seqlens=[250,200]",
    "deepseek_mla/example_mla_decode_persistent": MLA,
    "deepseek_mla/example_mla_decode_ws": MLA_BY_HAND + " num_split=2 softmax_scale=0.1",
    "deepseek_v32/sparse_mla_fwd_pipelined": SPARSE_BY_HAND,
    "deepseek_v32/sparse_mla_fwd_seesaw": SPARSE_BY_HAND,
    "minference/example_vertical_slash_sparse_attn": "batch=1 seq_len=200 dim=64 vertical_size=150 "
    "slash_size=3 BlockCount=[1,2,3,3] BlockOffset=[0,64,128] ColumnCount=[0,40,150,70] "
    "ColumnIndex=below(200)",
    "deepseek_mla/amd/benchmark_mla_decode_amd_tilelang": MLA,
    "deepseek_mla/experimental/example_mla_decode_kv_fp8": MLA,
    "deepseek_nsa/example_tilelang_nsa_bwd": NSA
    + " BlockMask=1 BlockCounts=2 tilelang_kernel_bwd_dkv.$H=1 tilelang_kernel_bwd_dqkv.$H=1 "
    "tilelang_kernel_block_mask.$block_counts=True",
    "deepseek_nsa/example_tilelang_nsa_decode": NSA + " batch=2",
    "deepseek_nsa/example_tilelang_nsa_fwd": NSA,
    "deepseek_nsa/example_tilelang_nsa_fwd_varlen": NSA
    + " c_seq_len=64 BlockCounts=2 Offsets=[0,64] TokenIndices=tokens(64)",
    "deepseek_nsa/benchmark/benchmark_nsa_fwd": NSA,
    "deepseek_v32/fp8_lighting_indexer": WINDOWS
    + " heads=16 index_dim=32 seq_len=16 seq_len_kv=256 block_N=64 threads=128 block_K=128 block_Q=4",
    "deepseek_v32/inference/kernel": "M=40 N=256 K=256 h=16 d=32 b=1 m=2 n=1024",
    "deepseek_v32/sparse_mla_bwd": SPARSE_MLA,
    "deepseek_v32/sparse_mla_fwd": SPARSE_MLA,
    "deepseek_v32/sparse_mla_fwd_fp8": SPARSE_MLA,
    "deepseek_v32/topk_selector": "threads=256 topk=16 seq_len=1500 starts=0 ends=1500",
    "deepseek_v4/act_quant": "M=40 N=256",
    "deepseek_v4/sparse_attn_fwd_sm90": "batch=1 heads=16 seq_len=3 seq_len_kv=80 topk=128 "
    "TopkIndices=below(80)",
    "dequantize_gemm/example_dequant_gemm_fp4_hopper": "M=128 N=128 K=256 block_M=64 block_N=64 block_K=64",
    "dequantize_gemm/example_dequant_gemm_w4a8": "M=64 N=64 K=256 in_dtype=int8 out_dtype=int32 "
    "accum_dtype=int32",
    "dsa_hisa/block_sparse_mqa_fp8": "heads=16 index_dim=32 kv_block_size=64 topk=2 block_N=64 seq_len=3 "
    "seq_len_kv=256 TopKBlockIndex=below(4) CuSeqLenKS=0 CuSeqLenKE=256",
    "dsa_hisa/pool_mqa_fp8": "heads=16 index_dim=32 block_N=64 threads=128 block_Q=4 seq_len=8 "
    "seq_len_blocked_kv=256 CuSeqLenBlockedKS=0 CuSeqLenBlockedKE=256",
    "dsa_hisa/clean_and_maintain_logits": WINDOWS + " threads=128 block_K=128 seq_len=3 seq_len_kv=256",
    "dsa_hisa/fp8_block_mean_pooling": "dim=32 seq_len_k=300",
    "dsa_sparse_finetune/indexer_bwd": PACKED + " heads=16 topk=64 seq_len=6 TopkIndices=below(6)",
    "dsa_sparse_finetune/indexer_topk_reducesum": "heads=16 topk=32 seq_len=40 batch_plus_one=2 "
    "Offsets=[0,40] TokenIndices=tokens(40)",
    "dsa_sparse_finetune/sparse_mla_bwd": f"{SPARSE_MLA} {PACKED}",
    "dsa_sparse_finetune/sparse_mla_fwd": f"{SPARSE_MLA} {PACKED}",
    "dsa_sparse_finetune/sparse_mla_topk_reducesum": f"{SPARSE_MLA} {PACKED}",
    "dynamic_shape/example_dynamic": "",
    "elementwise/example_elementwise_add": "",
    "flash_attention/example_gqa_bwd": SMALL_TILES,
    "flash_attention/example_gqa_bwd_tma_reduce": SMALL_TILES,
    "flash_attention/example_gqa_bwd_tma_reduce_varlen": SMALL_TILES,
    "flash_attention/example_gqa_fwd_bshd": "",
    "flash_attention/example_gqa_fwd_varlen": "",
    "flash_attention/example_mha_fwd_bshd": "",
    "flash_attention/example_mha_fwd_varlen": "",
    "flash_attention/example_mha_bwd_bhsd": "",
    "flash_attention/example_mha_bwd_bshd": "",
    "flash_attention/example_mha_fwd_bhsd": "",
    "flash_decoding/example_gqa_decode": "heads=8 seqlen_kv=256 block_H=16 num_split=2 mask=[1,1,0]",
    "flash_decoding/example_gqa_decode_varlen_logits": "heads=8 k_heads=2 max_seqlen_kv=128 "
    "total_seqlen_k=230 cu_seqlens_k=[0,120,230] has_sink=True block_N=32 block_H=16",
    "flash_decoding/example_mha_inference": "batch=1 seqlen_q=64 seqlen_kv=512 is_causal=False",
    "fusedmoe/example_fusedmoe_tilelang": "block_token=32 block_dhidden=32 block_dexpert=32 dhidden=64 "
    "dexpert=64 num_tokens=64 n_routed_experts=2 group_sum=64 group_count=2 group_sizes=[40,24] "
    "group_offsets=[0,40] group_padded_offsets=[0,64] group_idx_for_bx=[0,0,1,1]",
    "gdn/example_chunk_delta_bwd": CHUNKS,
    "gdn/example_chunk_delta_h": CHUNKS,
    "gdn/example_chunk_o": CHUNKS,
    "gdn/example_chunk_o_bwd": CHUNKS,
    "gdn/example_chunk_scaled_dot_kkt": CHUNKS,
    "gdn/example_cumsum": "",
    "gdn/example_wy_fast": CHUNKS,
    "gdn/example_wy_fast_bwd_split": CHUNKS,
    "gemm/example_gemm": "",
    "gemm/example_gemm_advanced_autotune": "",
    "gemm/example_gemm_persistent": "",
    "gemm/example_gemm_autotune": "",
    "gemm/example_gemm_autotune_early_stop": "",
    "gemm/example_gemm_autotune_pass_configs": "",
    "gemm_fp8/example_tilelang_gemm_fp8": "dtype=float8_e4m3fnuz",
    "gemm_fp8/example_tilelang_gemm_fp8_2xAcc": "dtype=float8_e4m3fnuz block_K=64",
    "gemm_int4/example_tilelang_gemm_int4": "block_K=64",
    "gemm_splitk/example_tilelang_gemm_splitk": "split_k=2",
    "gemm_splitk/example_tilelang_gemm_splitk_vectorize_atomicadd": "split_k=2",
    "gemm_streamk/example_tilelang_gemm_streamk": "M=256 N=1024 K=512 streamk_tiles=20 block_M=16 "
    "block_N=128 dtypeAB=float16 dtypeC=float32 threads=64",
    "gemm_tcgen05/gemm_mma": "",
    "gemv/example_gemv": "N=256 K=256 BLOCK_N=8 BLOCK_K=32 reduce_threads=16 naive_gemv.BLOCK_N=128 "
    "block_M=32 block_N=64",
    "grouped_gemm/example_grouped_gemm_bwd": GROUPED + " batch_sum=110 batch_count=2",
    "grouped_gemm/example_grouped_gemm_fwd": GROUPED + " batch_sizes_list=[70,40]",
    "grouped_gemm/example_grouped_gemm_fwd_ptr": "batch_sizes_list=[70,40]",
    "hadamard_transform/example_hadamard": "b=2 n=1024 dtype=float32",
    "kda/chunk_bwd_dqkwg": CHUNKS,
    "kda/chunk_bwd_dv": CHUNKS,
    "kda/chunk_bwd_gla_dA": CHUNKS,
    "kda/chunk_bwd_intra": CHUNKS + " S=64 input_dtype=float32 output_dtype=float32",
    "kda/chunk_delta_bwd": CHUNKS,
    "kda/chunk_delta_h_fwd": CHUNKS,
    "kda/chunk_inter_solve_fused": "scale=0.125 sub_chunk_size=16",
    "kda/chunk_intra_token_parallel": "S=64 sub_chunk_size=16",
    "kda/chunk_o": CHUNKS,
    "kda/example_safe_gated_kda_decode": "num_slots=3 num_q_heads=1 num_value_heads=2 key_dim=32 "
    "value_dim=32 StateIndices=[2,0] State=normal()",
    "kda/wy_fast": CHUNKS + " use_qg=True use_kg=True",
    "kda/wy_fast_bwd": CHUNKS,
    "kpool/example_glm53_kpool_compress": "num_pools=3 num_blocks=2 loc=[70,3,9] write_mask=1",
    "kpool/example_glm53_kpool_decode_tail": "num_tokens=11 num_boundaries=3 num_tail_blocks=2 "
    "cu_seqlens=[0,5,11] glm53_kpool_seed_tail_kernel.tail_slot_mapping=[0,1,2,3,0,4,5,6,7,4,5] next_n=2 "
    "num_requests=2 num_cache_blocks=2 tail_slot_mapping=[2,3,7,4] cache_loc=[-1,5,70,-1] "
    "positions=[2,3,7,8]",
    "kpool/example_glm53_kpool_fp8_mqa_logits": "num_rows=2 num_blocks=3 num_page_rows=2 max_pages=2 "
    "max_num_pools=128 pool_page_table=[2,0,1,2] page_table_rows=[1,0] pool_starts=0 pool_ends=128",
    "kpool/example_glm53_kpool_topk_transform": "token_topk=64 rows=2 page_rows=2 max_tokens=256 "
    "selected_pools=below(40) pool_starts=0 pool_ends=40 seq_lens=[162,161] token_page_table=count() "
    "page_table_rows=[1,0] topk_offsets=0",
    "linear_attention/example_linear_attn_bwd": "",
    "linear_attention/example_linear_attn_fwd": "",
    "linear_attention/example_mamba_chunk_scan": MAMBA,
    "linear_attention/example_mamba_chunk_state": MAMBA,
    "linear_attention/example_retention_fwd": "",
    "norm/layernorm": "N=16 D=256 blk_m=4",
    "norm/rms_norm": "M=16 N=256 blk_m=4 blk_k=64",
    "online_softmax/online_softmax": "$M=3 $N=512 BLOCK_N=256",
    "seer_attention/block_sparse_attn_tilelang": "downsample_len=2 BlockSparseMask=1",
    "topk/example_topk": "N=64 topk=3 blk_m=32",
    "visual_layout_inference/visual_layout_inference": "",
    "warp_specialize/example_warp_specialize_flashmla": "heads=64 kv_head_num=1 seqlen_kv=256 dim=128 "
    "pe_dim=32 block_N=32 block_H=64 num_split=1",
    "warp_specialize/example_warp_specialize_gemm_barrierpipe_stage2": "",
    "warp_specialize/example_warp_specialize_gemm_copy_0_gemm_1": "",
    "warp_specialize/example_warp_specialize_gemm_copy_1_gemm_0": "",
    "warp_specialize/example_warp_specialize_gemm_copy_gemm_0_1": "",
    "warp_specialize/example_warp_specialize_gemm_softpipe_stage2": "",
    "quickstart": "",
}

# Functions that hold a kernel only to tune or time it with TileLang's own tools.
DRIVERS = {"_build_autotuner", "get_best_config", "make_kernel"}

# Functions whose results rightly hold infinities, which mark what is masked.
MASKING = {"clean_logits_", "clean_and_maintain_logits_"}

# Files that are known not to pass, and why.
UNSUPPORTED = {
    "dsa_sparse_finetune/indexer_bwd": "it adds into a `T.empty` tensor that nothing has set",
    "dsa_sparse_finetune/sparse_mla_bwd": "it adds into a `T.empty` tensor that nothing has set",
    "flash_attention/example_gqa_bwd_tma_reduce_varlen": "its tiles overwrite the next sequence's rows",
    "grouped_gemm/example_grouped_gemm_fwd_ptr": "its inputs are addresses, which no file can hold",
}

ONLY_ON_THE_EMULATOR = {"deepseek_v32/topk_selector": "its workspace is in the order that atomics came"}

# A part that covers each kind of construct and runs in seconds.
QUICK = [
    "convolution/example_convolution",
    "deepseek_v4/act_quant",
    "dynamic_shape/example_dynamic",
    "flash_attention/example_mha_bwd_bshd",
    "gdn/example_cumsum",
    "gemv/example_gemv",
    "hadamard_transform/example_hadamard",
    "norm/layernorm",
    "quickstart",
    "topk/example_topk",
    "warp_specialize/example_warp_specialize_flashmla",
]
