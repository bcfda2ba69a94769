// RUN: opc opt %s -p fuse,fold-views,chain-products --target cpu:x86-64-v3

// CHECK-LABEL: @scores_are_kept_a_block_at_a_time
graph.func @scores_are_kept_a_block_at_a_time(%q: f32[8, 2048, 32], %k: f32[8, 32, 1024], %v: f32[8, 1024, 32]) {
  %scores = graph.matmul %q, %k : f32[8, 2048, 1024]
  %total = graph.reduce %scores kind "sum" axes [2] : f32[8, 2048, 1]
  %weights = graph.divide %scores, %total : f32[8, 2048, 1024]
  %y = graph.matmul %weights, %v : f32[8, 2048, 32]
  graph.return %y
}
// CHECK: kernel.alloc private : f32[16, 132, 1040]
// CHECK: kernel.launch
// CHECK-NEXT: kernel.parallel over [matrix0 < 8, block < 16] slots [slot < 16]
// CHECK-NOT: kernel.launch

// CHECK-LABEL: @a_reader_of_other_rows_stays_apart
graph.func @a_reader_of_other_rows_stays_apart(%q: f32[8, 512, 32], %k: f32[8, 32, 512], %v: f32[8, 512, 32]) {
  %scores = graph.matmul %q, %k : f32[8, 512, 512]
  %reversed = graph.slice %scores start [0, 511, 0] step [1, -1, 1] : f32[8, 512, 512]
  %y = graph.matmul %reversed, %v : f32[8, 512, 32]
  graph.return %y
}
// CHECK-NOT: private
// CHECK: kernel.launch
// CHECK: kernel.launch

// CHECK-LABEL: @large_weights_are_not_read_again_for_each_block
graph.func @large_weights_are_not_read_again_for_each_block(%x: f32[n, 768], %up: f32[768, 3072], %down: f32[3072, 768]) {
  %hidden = graph.matmul %x, %up : f32[n, 3072]
  %y = graph.matmul %hidden, %down : f32[n, 768]
  graph.return %y
}
// CHECK-NOT: private
// CHECK: kernel.launch
// CHECK: kernel.launch
