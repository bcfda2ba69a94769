// RUN: opc opt %s -p fuse,fold-views,schedule-fourier --target cpu:x86-64-v3

graph.func @there_and_back(%x: c64[10, 100, 64]) version 5 {
  %there = graph.fft %x axis 2 power 0.0 : c64[10, 100, 64]
  %back = graph.fft %there axis 2 inverse power 1.0 : c64[10, 100, 64]
  graph.return %back
}
// CHECK: kernel.fft_plan {{.*}} part f32[] lanes 8 length 64 short 1024
// CHECK: kernel.parallel over [i0 < 16] slots
// CHECK: kernel.view %x offset 32768*i0 strides [512, 8]
// CHECK: kernel.fft {{.*}} lanes 8 axis 1 power 0.0
// CHECK-NOT: kernel.fft_plan
// CHECK: kernel.fft {{.*}} lanes 8 axis 1 inverse power 1.0
