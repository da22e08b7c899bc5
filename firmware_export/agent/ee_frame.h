/* Frames on a byte stream: 0x00, COBS(body, CRC-32 of the body), 0x00. See docs/protocol.md. */
#ifndef EE_FRAME_H
#define EE_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EE_CHECKSUM_BYTES 4u

/* How far a frame has been decoded. All zeros is the state between two frames. */
typedef struct {
    size_t length;     /* bytes decoded so far */
    uint8_t remaining; /* bytes left in the current COBS block */
    bool zero_follows; /* the current block stands for a zero, unless it is the last */
    bool overflowed;
} ee_decoder;

/* Decode one more byte into `frame`, writing at most `capacity` bytes in all.
 * Returns the body's length when the byte completes an intact frame, and otherwise 0. */
size_t ee_frame_receive(ee_decoder *decoder, uint8_t byte, uint8_t *frame, size_t capacity);

/* Send the body at `frame`, which must have room for the checksum after its `length` bytes. */
void ee_frame_send(uint8_t *frame, size_t length);

/* Little-endian numbers, a byte at a time: fields are unaligned, and a Cortex-M0 faults on that. */
static inline uint32_t ee_get(const uint8_t *from, uint8_t bytes)
{
    uint32_t value = 0;
    while (bytes--) {
        value = value << 8 | from[bytes];
    }
    return value;
}

/* Returns where the next field goes. */
static inline uint8_t *ee_put(uint8_t *to, uint8_t bytes, uint32_t value)
{
    for (; bytes--; value >>= 8) {
        *to++ = (uint8_t)value;
    }
    return to;
}

#endif
