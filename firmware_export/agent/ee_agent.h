/* The agent answers the host's requests with one policy, as docs/protocol.md specifies.
 *
 * It is portable C99 with no heap, and it never waits for input.
 */
#ifndef EE_AGENT_H
#define EE_AGENT_H

#include "ee_config.h"
#include "ee_frame.h"
#include "policy.h"

#define EE_PROTOCOL_VERSION 1u
#define EE_HEADER_BYTES 3u
#define EE_IDENTITY_BYTES 39u
#define EE_QUESTION_BYTES (1u + 4u * POLICY_OBSERVATIONS)
#define EE_ANSWER_BYTES (1u + 4u * POLICY_ACTIONS)

#define EE_MAX(a, b) ((a) > (b) ? (a) : (b))
#define EE_ANSWERS_BYTES EE_MAX(EE_BUFFER_BYTES, EE_ANSWER_BYTES)
#define EE_FRAMED(payload) (EE_HEADER_BYTES + (payload) + EE_CHECKSUM_BYTES)

/* A question that no request can hold comes in parts. */
#define EE_IN_PARTS (EE_QUESTION_BYTES > EE_BUFFER_BYTES)

/* All zeros is an agent that has just started. */
typedef struct {
    ee_decoder decoder;
    bool greeted;        /* false after a reset, which is how the host notices one */
    size_t reply_length; /* the last reply is kept, in case its request is repeated */
    uint8_t request[EE_FRAMED(EE_BUFFER_BYTES)];
    uint8_t reply[EE_FRAMED(EE_MAX(EE_ANSWERS_BYTES, EE_IDENTITY_BYTES))];
#if EE_IN_PARTS
    size_t held; /* how much of the question has come */
    uint8_t question[EE_QUESTION_BYTES];
#endif
    policy_state slots[EE_SLOTS];
} ee_agent;

/* Take one byte from the host. If it completes a request, reply through ee_port_send. */
void ee_agent_receive(ee_agent *agent, uint8_t byte);

#endif
