#ifndef OLD_KERNEL_H
#define OLD_KERNEL_H

enum kernel { REAL_KERNEL, OLD_KERNEL, OLD_KERNEL_WITH_FORK_SAFE };

void pretend(enum kernel kernel);

#endif
