// RUN: opc opt %s -p choose-layouts,simplify

// CHECK-LABEL: @the_next_transpose_cancels_it
// CHECK-NEXT: graph.reshape %bias : f32[1, 8, 1]
// CHECK-NEXT: graph.transpose {{.*}} : f32[1, 1, 8]
// CHECK-NEXT: graph.add %y, {{.*}} : f32[n, 5, 8]
// CHECK-NEXT: graph.concat {{.*}} axis 2 : f32[n, 5, 16]
// CHECK-NEXT: graph.window {{.*}} axis 1 stride 2 dilation 1 : f32[n, 2, 16, 3]
// CHECK-NEXT: graph.reduce {{.*}} kind "max" axes [3] : f32[n, 2, 16, 1]
// CHECK-NEXT: graph.reshape {{.*}} : f32[n, 2, 16]
// CHECK-NEXT: graph.return
graph.func @the_next_transpose_cancels_it(%y: f32[n, 5, 8], %bias: f32[8, 1]) version 6 {
  %0 = graph.transpose %y axes [0, 2, 1] layout : f32[n, 8, 5]
  %1 = graph.add %0, %bias : f32[n, 8, 5]
  %2 = graph.concat %1, %0 axis 1 : f32[n, 16, 5]
  %3 = graph.window %2 axis 2 stride 2 dilation 1 : f32[n, 16, 2, 3]
  %4 = graph.reduce %3 kind "max" axes [3] : f32[n, 16, 2, 1]
  %5 = graph.reshape %4 : f32[n, 16, 2]
  %6 = graph.transpose %5 axes [0, 2, 1] : f32[n, 2, 16]
  graph.return %6
}

// CHECK-LABEL: @a_reshape_that_joins_the_channels_to_the_image_ends_it
// CHECK-NEXT: graph.exp %y : f32[n, 5, 8]
// CHECK-NEXT: graph.transpose {{.*}} axes [0, 2, 1] : f32[n, 8, 5]
// CHECK-NEXT: graph.reshape {{.*}} : f32[n, 40]
graph.func @a_reshape_that_joins_the_channels_to_the_image_ends_it(%y: f32[n, 5, 8]) version 6 {
  %0 = graph.transpose %y axes [0, 2, 1] layout : f32[n, 8, 5]
  %1 = graph.exp %0 : f32[n, 8, 5]
  %2 = graph.reshape %1 : f32[n, 40]
  graph.return %2
}

// CHECK-LABEL: @any_other_transpose_stays
// CHECK-NEXT: graph.transpose %y
// CHECK-NEXT: graph.exp {{.*}} : f32[n, 8, 5]
graph.func @any_other_transpose_stays(%y: f32[n, 5, 8]) {
  %0 = graph.transpose %y axes [0, 2, 1] : f32[n, 8, 5]
  %1 = graph.exp %0 : f32[n, 8, 5]
  graph.return %1
}

// CHECK-LABEL: @a_scan_between_two_transposes_needs_neither
// CHECK-NEXT: graph.scan %y {{.*}}axis 1 : f32[5, 8]
// CHECK-NEXT: graph.return
graph.func @a_scan_between_two_transposes_needs_neither(%y: f32[5, 8]) {
  %0 = graph.transpose %y axes [1, 0] : f32[8, 5]
  %1 = graph.scan %0 kind "sum" axis 0 : f32[8, 5]
  %2 = graph.transpose %1 axes [1, 0] : f32[5, 8]
  graph.return %2
}
