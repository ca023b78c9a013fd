//--- Bits
// The bits of one memory access. The accesses are spelt in PTX, or the compiler may split them.
template <int kBytes> struct Bits { uint32_t word[(kBytes + 3) / 4]; };

//--- ld_global: Bits
template <int kBytes>
__device__ __forceinline__ Bits<kBytes> ld_global(const void *from) {
  Bits<kBytes> bits;
  uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from) : "memory");
  } else {
    asm volatile("ld.global.u%2 %0, [%1];" : "=r"(w[0]) : "l"(from), "n"(kBytes * 8) : "memory");
  }
  return bits;
}

//--- ld_global_if: Bits
// Or zero. It has no branch: on many unrolled ones, nvcc can take many minutes.
template <int kBytes>
__device__ __forceinline__ Bits<kBytes> ld_global_if(bool wanted, const void *from) {
  Bits<kBytes> bits = {};
  uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(from), "r"(int(wanted)) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(w[0]), "+r"(w[1]) : "l"(from), "r"(int(wanted)) : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
                 : "+r"(w[0]) : "l"(from), "r"(int(wanted)), "n"(kBytes * 8) : "memory");
  }
  return bits;
}

//--- st_global: Bits
template <int kBytes>
__device__ __forceinline__ void st_global(void *to, const Bits<kBytes> &bits) {
  const uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    asm volatile("st.global.u%2 [%0], %1;" :: "l"(to), "r"(w[0]), "n"(kBytes * 8) : "memory");
  }
}

//--- st_global_if: Bits
// With no branch, across which the compiler would work out addresses afresh.
template <int kBytes>
__device__ __forceinline__ void st_global_if(bool wanted, void *to, const Bits<kBytes> &bits) {
  const uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(int(wanted)) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(int(wanted)) : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.u%3 [%0], %1; }"
                 :: "l"(to), "r"(w[0]), "r"(int(wanted)), "n"(kBytes * 8) : "memory");
  }
}

//--- shared_memory
// The address, in the shared window, of the block's dynamic shared memory.
__device__ __forceinline__ uint32_t shared_memory() {
  extern __shared__ __align__(128) uint8_t dynamic_shared[];
  return uint32_t(__cvta_generic_to_shared(dynamic_shared));
}

//--- shared_array
template <typename T>
__device__ __forceinline__ T *shared_array(uint32_t address) {
  return static_cast<T *>(__cvta_shared_to_generic(address));
}

//--- ld_shared: Bits
template <int kBytes>
__device__ __forceinline__ Bits<kBytes> ld_shared(uint32_t from) {
  Bits<kBytes> bits;
  uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(from) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(from) : "memory");
  } else {
    asm volatile("ld.shared.u%2 %0, [%1];" : "=r"(w[0]) : "r"(from), "n"(kBytes * 8) : "memory");
  }
  return bits;
}

//--- st_shared: Bits, shared_array, <type_traits>
template <int kBytes>
__device__ __forceinline__ void st_shared(uint32_t to, Bits<kBytes> bits) {
  const uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(to), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    using Word = std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>;
    *shared_array<Word>(to) = Word(w[0]);
  }
}

//--- cp_async
// Starts a copy to shared memory, or of zeros if `skip` is set. Only 16-byte copies may bypass L1.
template <int kBytes, bool kBypass = true>
__device__ __forceinline__ void cp_async(uint32_t to, const void *from, bool skip) {
  if constexpr (kBytes == 16 && kBypass) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
                 :: "r"(to), "l"(from), "r"(int(skip)) : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p; }"
                 :: "r"(to), "l"(from), "r"(int(skip)), "n"(kBytes) : "memory");
  }
}

//--- cp_async_zfill
// Starts a copy of `bytes` to shared memory, followed by zeros up to kBytes.
template <int kBytes>
__device__ __forceinline__ void cp_async_zfill(uint32_t to, const void *from, int bytes) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(to), "l"(from), "n"(kBytes), "r"(bytes) : "memory");
  }
}

//--- cp_async_commit_group
// Closes this thread's current group of copies.
__device__ __forceinline__ void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//--- cp_async_wait_group
// Waits until at most the kPending newest of this thread's groups are still in flight.
template <int kPending>
__device__ __forceinline__ void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" :: "n"(kPending) : "memory");
}
