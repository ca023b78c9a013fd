//--- wait_for_previous_kernel
// From sm_90 a kernel may start before the last has ended, and so waits before it touches global memory. A grid of
// at most few_blocks leaves SMs idle, so it lets the next one start too. Before sm_80, a kernel only traps.
__device__ __forceinline__ void wait_for_previous_kernel(unsigned few_blocks = 128) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (gridDim.x <= few_blocks) asm volatile("griddepcontrol.launch_dependents;");
#elif __CUDA_ARCH__ < 800
  __trap(), __builtin_unreachable();
#endif
}

//--- launch_dependents
// Once every block has come here or exited, the next kernel may start. Its own wait still lasts until this one ends.
__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

//--- after_wait
// Hides where a pointer came from. Given `__restrict__`, the compiler would take its data for constant since before
// the wait, and load it by ld.global.nc, which it may move above the wait.
template <typename T>
__device__ __forceinline__ T *after_wait(T *pointer) {
#if __CUDA_ARCH__ >= 900
  void *hidden = (void *)pointer;  // On a pointer to a struct of one byte, nvcc fails to compile __isGlobal.
  asm volatile("" : "+l"(hidden) :: "memory");
  __builtin_assume(__isGlobal(hidden));
  pointer = static_cast<T *>(hidden);
#endif
  return pointer;
}
