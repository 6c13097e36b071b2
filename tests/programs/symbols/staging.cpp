/* Lets a vector free its storage while that is registered. */
extern "C" {
#include <cuda_runtime.h>
}
#include <malloc.h>

#include <cstdlib>
#include <vector>

namespace sim {

template <typename T> class Staging {
public:
    explicit Staging(std::size_t count) : values(count) {}

    __attribute__((noinline)) void pin(unsigned flags)
    {
        if (cudaHostRegister(values.data(), bytes(), flags)) /* mark: register */
            std::exit(2);
    }

    __attribute__((noinline)) void renew()
    {
        std::size_t count = values.size();
        values = std::vector<T>(); /* mark: release */
        values.resize(count);      /* mark: allocate-again */
    }

    std::size_t bytes() const { return values.size() * sizeof(T); }

    std::vector<T> values;
};

} // namespace sim

int main()
{
    /* A fixed threshold keeps large blocks in mappings of their own. */
    mallopt(M_MMAP_THRESHOLD, 1 << 16);
    void *device;
    if (cudaMalloc(&device, 1 << 20))
        return 2;
    sim::Staging<double> staging(1 << 17);
    staging.pin(cudaHostRegisterDefault);
    staging.renew();
    return cudaMemcpy(device, staging.values.data(), staging.bytes(), cudaMemcpyHostToDevice);
}
