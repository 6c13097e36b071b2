/* A mock of CUDA and NVML with several GPUs, for doctor's measuring code. It is no model of real
 * hardware: its clock is simulated, so each figure is known beforehand.
 *
 *   MOCK_GPUS    the GPUs' PCI addresses, between spaces
 *   MOCK_TRAITS  any of the words that has_trait is asked about
 *   MOCK_FAULT   FUNCTION:crash, FUNCTION:hang or FUNCTION:fail
 */
#pragma once

enum { MOST_GPUS = 12, ADDRESS_LENGTH = 12 };

int gpu_count(void);
/* Not terminated: ADDRESS_LENGTH characters. */
const char *gpu_address(int gpu);
int has_trait(const char *trait);
/* Crashes, hangs, or tells whether to fail. */
int is_faulty(const char *function);

/* Whether a GPU has copies queued. */
extern int is_copying[MOST_GPUS];
