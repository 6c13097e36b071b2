/* The suffixes of calls that use the default stream, in a build that gives each thread its own. */
#ifndef STANDIN_PER_THREAD_H
#define STANDIN_PER_THREAD_H

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STANDIN_PTDS(name) name##_ptds
#define STANDIN_PTSZ(name) name##_ptsz
#else
#define STANDIN_PTDS(name) name
#define STANDIN_PTSZ(name) name
#endif

#endif
