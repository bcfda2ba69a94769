// RUN: opc opt %s -p fuse,fold-views,unroll-windows --target cpu:x86-64-v3

// CHECK-LABEL: @neighbouring_windows_share_their_loads
// CHECK: kernel.parallel over [i0 < 5, i1 < 16] {
// CHECK-NEXT: kernel.load %x offset 128*i0 + 4*i1 - 64 mask [2*i0 - 1 >= 0] fill -inf
// CHECK-NEXT: kernel.load %x offset 128*i0 + 4*i1 : f32[]
// CHECK-NEXT: graph.maximum
// CHECK-NEXT: kernel.load %x offset 128*i0 + 4*i1 + 64 : f32[]
// CHECK-NEXT: graph.maximum
// CHECK-NOT: kernel.reduce
graph.func @neighbouring_windows_share_their_loads(%x: f32[10, 16]) version 5 {
  %low = graph.full value -inf : f32[1, 16]
  %padded = graph.concat %low, %x axis 0 : f32[11, 16]
  %taps = graph.window %padded axis 0 stride 1 dilation 1 : f32[10, 16, 2]
  %y = graph.reduce %taps kind "max" axes [2] : f32[10, 16, 1]
  graph.return %y
}

// CHECK-LABEL: @weights_are_put_in_the_order_of_the_vectors
// CHECK: kernel.alloc : f32[1, 3, 16]
// CHECK: kernel.load %w offset 12*i1 + {{.*}}4*j
// CHECK: kernel.launch
// CHECK-NOT: kernel.load %w
// CHECK-COUNT-3: kernel.multiply_add
graph.func @weights_are_put_in_the_order_of_the_vectors(%x: f32[n + 2, 16], %w: f32[16, 3]) version 5 {
  %taps = graph.window %x axis 0 stride 1 dilation 1 : f32[n, 16, 3]
  %terms = graph.multiply %taps, %w : f32[n, 16, 3]
  %y = graph.reduce %terms kind "sum" axes [2] : f32[n, 16, 1]
  graph.return %y
}
