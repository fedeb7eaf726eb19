// Times the hand-written `sum_squared_errors` on a population, and prints the seconds of one launch.
// Usage: PROGRAM TREES WIDTH ROWS. Standard input has the symbols, the constants and the columns.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "regression_reference.cu"

template <class T> T *read_to_device(size_t count) {
    std::vector<T> values(count);
    if (fread(values.data(), sizeof(T), count, stdin) != count) exit(1);
    T *pointer;
    cudaMalloc(&pointer, count * sizeof(T));
    cudaMemcpy(pointer, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
    return pointer;
}

int main(int, char **argv) {
    const int tree_count = atoi(argv[1]), width = atoi(argv[2]), row_count = atoi(argv[3]);
    const int pass_count = (row_count + 32 * ROWS - 1) / (32 * ROWS), repeat_count = 20;
    auto symbols = read_to_device<unsigned char>((size_t)tree_count * width);
    auto constants = read_to_device<float>((size_t)tree_count * width);
    auto columns = read_to_device<Rows>(3 * 32 * pass_count);
    float *sums, milliseconds;
    cudaMalloc(&sums, tree_count * sizeof(float));
    // A small population gets several warps for each tree, to fill the device.
    const dim3 grid((tree_count + 3) / 4, std::clamp(65536 / tree_count, 1, pass_count));
    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    for (int repeat = -1; repeat < repeat_count; repeat++) {
        if (!repeat) cudaEventRecord(start);
        cudaMemsetAsync(sums, 0, tree_count * sizeof(float));
        sum_squared_errors<<<grid, 128>>>(symbols, constants, columns, sums, tree_count, width, row_count);
    }
    cudaEventRecord(end);
    if (cudaDeviceSynchronize()) return 1;
    cudaEventElapsedTime(&milliseconds, start, end);
    printf("%g\n", milliseconds / 1e3 / repeat_count);
}
