// RUN: opc opt %s -p spread-reductions,fuse,fold-views,coalesce,schedule-gpu --target cuda:sm_90

// CHECK-LABEL: @a_thread_takes_16_bytes_if_they_are_aligned
// CHECK: chunks 4 threads 256 {
// CHECK-NEXT: kernel.test named "is_fast" aligned []
// CHECK-NEXT: kernel.if that [is_fast == 1] {
// CHECK-NEXT: kernel.parallel over [i0_vector < 1024] narrow {
// CHECK-NEXT: kernel.for over [i0 < 4] lanes 4 {
// CHECK-NEXT: kernel.load %x offset 4*i0 + 16*i0_vector aligned
// CHECK: kernel.if that [is_fast == 0] {
// CHECK-NEXT: kernel.parallel over [i0_tile < 32, slot < 32] narrow {
// CHECK-NEXT: kernel.for over [i0 < 4] lanes 4 {
// CHECK-NEXT: kernel.load %x offset 128*i0 + 512*i0_tile + 4*slot :
graph.func @a_thread_takes_16_bytes_if_they_are_aligned(%x: f32[4096]) {
  %0 = graph.negative %x : f32[4096]
  graph.return %0
}

// CHECK-LABEL: @sizes_at_run_time_are_tested_for_32_bits
// CHECK: kernel.test named "is_fast" aligned [] small {{.*}}n
// CHECK: kernel.parallel over {{.*}} narrow {
// CHECK: kernel.if that [is_fast == 0
// CHECK-NOT: narrow
graph.func @sizes_at_run_time_are_tested_for_32_bits(%x: f32[n]) {
  %0 = graph.negative %x : f32[n]
  graph.return %0
}

// CHECK-LABEL: @a_huge_array_has_wide_indices_and_a_bounded_grid
// CHECK: chunks 262144 threads 256
// CHECK-NOT: narrow
graph.func @a_huge_array_has_wide_indices_and_a_bounded_grid(%x: u8[5000000000]) {
  %0 = graph.negative %x : u8[5000000000]
  graph.return %0
}

// CHECK-LABEL: @a_warp_keeps_a_short_row_in_registers
// CHECK: kernel.parallel over [i0 < 8192, member < 32] narrow {
// CHECK-NEXT: %x_row = kernel.scratch : f32[16]
// CHECK-NEXT: kernel.for over [i1_step < 4, i1 < 4] lanes 4 unroll 4 {
// CHECK-NEXT: kernel.load %x offset
// CHECK-NOT: kernel.load %x offset
// CHECK: kernel.reduce {{.*}} lanes 4 unroll 4 team 32
// CHECK: kernel.accumulate {{.*}} kind "max"
// CHECK-NOT: kernel.load %x offset
// CHECK: kernel.if that [is_fast == 0]
graph.func @a_warp_keeps_a_short_row_in_registers(%x: f32[8192, 512]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[8192, 1]
  %1 = graph.subtract %x, %0 : f32[8192, 512]
  graph.return %1
}

// CHECK-LABEL: @a_long_search_reads_only_its_best_run_again
// CHECK: kernel.reduce {{.*}} team 512
// CHECK: kind "max"
// CHECK: kernel.launch
// CHECK: kind "argmax"
// CHECK: kernel.index
// CHECK: kind "argmax"
graph.func @a_long_search_reads_only_its_best_run_again(%x: f32[10000000]) {
  %0 = graph.reduce %x kind "argmax" axes [0] : i64[1]
  graph.return %0
}

// CHECK-LABEL: @columns_are_summed_in_registers_and_then_by_interleaved_teams
// CHECK: kernel.parallel over [i0_run < 256, member < 1024] narrow {
// CHECK-NEXT: kernel.scratch : f32[4]
// CHECK: kernel.launch
// CHECK: kernel.reduce {{.*}} team 8 spacing 32
graph.func @columns_are_summed_in_registers_and_then_by_interleaved_teams(%x: f32[8192, 4096]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1, 4096]
  graph.return %0
}

// CHECK-LABEL: @a_transposed_operand_goes_through_shared_memory
// CHECK: %0 = kernel.scratch shared : f32[32, 33]
// CHECK: kernel.load %x {{.*}} aligned
// CHECK: kernel.barrier width 256
// CHECK: kernel.load %0
// CHECK: kernel.store %out{{.*}} aligned
// CHECK: kernel.barrier width 256
graph.func @a_transposed_operand_goes_through_shared_memory(%x: f32[1024, 1024]) {
  %0 = graph.transpose %x axes [1, 0] : f32[1024, 1024]
  graph.return %0
}
