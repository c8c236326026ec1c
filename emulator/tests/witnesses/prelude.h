// What the kernels need of OpenCL's library, which is not linked.
#pragma once
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define ALIGNED __attribute__((align_value(16)))
#define LANE __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define ITEM (GROUP * __builtin_amdgcn_workgroup_size_x() + THREAD)
#define ROW(index) out[(index) * 256 + ITEM]
#define VECTOR(element, count) __typeof__(element __attribute__((ext_vector_type(count))))
#define ATOMIC(operation, ...) \
  __scoped_atomic_##operation(__VA_ARGS__, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)

#ifdef __GFX9__
#define RAW_BUFFER 0x00027000
#else
#define RAW_BUFFER 0x31027000
#endif

static inline void meet(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
