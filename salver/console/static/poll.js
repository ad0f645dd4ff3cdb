// A question that is asked again and again, but only while somebody can see the page.

export class Poll {
  #ask;
  #take;
  #turn = 0;

  // `take(answer, error)` returns the milliseconds until the next question, or nothing if there is to be none.
  constructor(ask, take) {
    [this.#ask, this.#take] = [ask, take];
  }

  // An answer to an earlier question is dropped.
  async start() {
    const turn = ++this.#turn;
    while (turn === this.#turn) {
      if (document.hidden) {
        await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
        continue;
      }
      const [answer, error] = await this.#ask().then((value) => [value, null], (failure) => [null, failure]);
      const pause = turn === this.#turn && this.#take(answer, error);
      if (!pause) return;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  stop() {
    this.#turn += 1;
  }
}
