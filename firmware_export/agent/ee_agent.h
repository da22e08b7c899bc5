/* The agent answers the host's requests with one policy, as docs/protocol.md specifies.
 *
 * It is portable C99 with no heap, and it never waits for input. The build defines:
 *   EE_BOARD         the board's name, as a string of at most 15 characters
 *   EE_BUFFER_BYTES  the largest payload; raised here if one step would not fit
 *   EE_SLOTS         how many episodes can be under way at once, at most 128
 */
#ifndef EE_AGENT_H
#define EE_AGENT_H

#include "ee_frame.h"
#include "policy.h"

#define EE_PROTOCOL_VERSION 1u
#define EE_HEADER_BYTES 3u
#define EE_IDENTITY_BYTES 37u
#define EE_QUESTION_BYTES (1u + 4u * POLICY_OBSERVATIONS)
#define EE_ANSWER_BYTES (1u + 4u * POLICY_ACTIONS)

#define EE_MAX(a, b) ((a) > (b) ? (a) : (b))
#define EE_PAYLOAD_BYTES \
    EE_MAX(EE_MAX(EE_BUFFER_BYTES, EE_IDENTITY_BYTES), EE_MAX(EE_QUESTION_BYTES, EE_ANSWER_BYTES))
#define EE_FRAME_BYTES (EE_HEADER_BYTES + EE_PAYLOAD_BYTES + EE_CHECKSUM_BYTES)

/* All zeros is an agent that has just started. */
typedef struct {
    ee_decoder decoder;
    bool greeted;        /* false after a reset, which is how the host notices one */
    size_t reply_length; /* the last reply is kept, in case its request is repeated */
    uint8_t request[EE_FRAME_BYTES];
    uint8_t reply[EE_FRAME_BYTES];
    policy_state slots[EE_SLOTS];
} ee_agent;

/* Take one byte from the host. If it completes a request, reply through ee_port_send. */
void ee_agent_receive(ee_agent *agent, uint8_t byte);

#endif
