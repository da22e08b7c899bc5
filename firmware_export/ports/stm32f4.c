/* STM32F401 and F411: USART2 on PA2 and PA3, which a Nucleo-64 wires to its ST-Link's serial port.
 * The chip stays on its 16 MHz internal oscillator. Names are those of ST's stm32f401xe.h. */
#include "ee_port.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_AHB1ENR REGISTER(0x40023830u)
#define RCC_APB1ENR REGISTER(0x40023840u)
#define GPIOA_MODER REGISTER(0x40020000u)
#define GPIOA_AFRL REGISTER(0x40020020u)
#define TIM2_CR1 REGISTER(0x40000000u)
#define TIM2_EGR REGISTER(0x40000014u)
#define TIM2_CNT REGISTER(0x40000024u)
#define TIM2_PSC REGISTER(0x40000028u)
#define USART2_SR REGISTER(0x40004400u)
#define USART2_DR REGISTER(0x40004404u)
#define USART2_BRR REGISTER(0x40004408u)
#define USART2_CR1 REGISTER(0x4000440Cu)

#define GPIOAEN (1u << 0)
#define TIM2EN (1u << 0)
#define USART2EN (1u << 17)
#define CR1_CEN (1u << 0)
#define EGR_UG (1u << 0)
#define SR_RXNE (1u << 5)
#define SR_TXE (1u << 7)
#define CR1_RE (1u << 2)
#define CR1_TE (1u << 3)
#define CR1_UE (1u << 13)
#define MODE_ALTERNATE 2u
#define AF_USART2 7u

#define CLOCK_HZ 16000000u
#define TX_PIN 2u
#define RX_PIN 3u

static void give_to_usart(uint32_t pin)
{
    GPIOA_AFRL = (GPIOA_AFRL & ~(0xFu << 4 * pin)) | AF_USART2 << 4 * pin;
    GPIOA_MODER = (GPIOA_MODER & ~(3u << 2 * pin)) | MODE_ALTERNATE << 2 * pin;
}

void ee_port_open(void)
{
    RCC_AHB1ENR |= GPIOAEN;
    RCC_APB1ENR |= USART2EN;
    RCC_APB1ENR |= TIM2EN;
    (void)RCC_APB1ENR; /* a clock takes two bus cycles to reach its peripheral */

    give_to_usart(TX_PIN);
    give_to_usart(RX_PIN);
    USART2_BRR = (CLOCK_HZ + EE_BAUD / 2) / EE_BAUD;
    USART2_CR1 = CR1_UE | CR1_TE | CR1_RE;

    TIM2_PSC = CLOCK_HZ / 1000000u - 1u; /* TIM2 has 32 bits, and counts through all of them */
    TIM2_EGR = EGR_UG;                   /* a prescaler takes effect at the next update */
    TIM2_CR1 = CR1_CEN;
}

int ee_port_receive(void)
{
    /* Reading SR and then DR also clears an overrun. */
    return USART2_SR & SR_RXNE ? (uint8_t)USART2_DR : -1;
}

bool ee_port_ready(void)
{
    return USART2_SR & SR_TXE;
}

void ee_port_send(uint8_t byte)
{
    while (!ee_port_ready()) {
    }
    USART2_DR = byte;
}

uint32_t ee_port_microseconds(void)
{
    return TIM2_CNT;
}
