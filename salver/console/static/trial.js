// The box in which to try a prediction.

import { card, html, muted, replace } from "./dom.js";
import { Poll } from "./poll.js";
import { call, idOf } from "./resources.js";

const TYPING_MILLISECONDS = 200;
const KEY_HINT = "From `salver keys create`. It is sent with each request, and not stored.";

export class Trial {
  #base = html("code");
  #path = html("input", { "aria-label": "Path", spellcheck: "false", placeholder: "Chosen by the body" });
  #body = html("textarea", { "aria-label": "Request body", spellcheck: "false", rows: 3 });
  #key = html("input", { type: "password", "aria-label": "Key", autocomplete: "off", placeholder: KEY_HINT });
  #keyRow = html("div", { hidden: "" }, html("b", {}, "KEY"), this.#key);
  #send = html("button", { title: "Ctrl+Enter" }, "Send");
  #answer = html("output", {}, muted("The answer appears here."));
  #edited = new Set();
  #target = null;
  #typing = null;
  #choice = new Poll(
    () => call(this.#target, "path", { method: "POST", body: this.#body.value }),
    (chosen) => chosen && this.#suggest(chosen.path),
  );

  constructor() {
    const address = html("div", {}, html("b", {}, "POST"), this.#base, this.#path, this.#send);
    const form = html("form", { class: "predict" }, address, this.#keyRow, this.#body, this.#answer);
    form.addEventListener("input", ({ target }) => this.#noteEdit(target));
    form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) this.#send.click();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#predict();
    });
    this.card = card("Try it", form);
  }

  // A sample may be made from the model's signature, so it is asked for again once the model is Ready.
  async aimAt(entry) {
    const aim = (each) => each && [idOf(each), each.url, each.state === "ok"].join();
    if (aim(entry) === aim(this.#target)) return;
    this.#target = entry;
    const sample = await call(entry, "sample").catch((error) => replace(this.#answer, failure(error)));
    if (!sample || this.#target !== entry) return;
    this.#base.textContent = sample.url;
    if (this.#edited.has(this.#body)) return this.#choice.start();
    this.#body.value = sample.body;
    this.#suggest(sample.path);
  }

  askForKey(needed) {
    this.#keyRow.hidden = !needed;
    if (!needed) this.#key.value = "";
  }

  // Until the user writes a path, and once they clear it, the body chooses one as it does for `salver predict`.
  #noteEdit(field) {
    this.#edited.add(field);
    if (field === this.#path && !field.value) this.#edited.delete(field);
    clearTimeout(this.#typing);
    if (field === this.#body && this.#target) this.#typing = setTimeout(() => this.#choice.start(), TYPING_MILLISECONDS);
  }

  #suggest(path) {
    if (!this.#edited.has(this.#path)) this.#path.value = path;
  }

  // A button that was disabled would lose the focus.
  async #predict() {
    if (!this.#target || this.#send.ariaDisabled) return;
    this.#send.ariaDisabled = "true";
    replace(this.#answer, muted("Waiting for the answer…"));
    const headers = { "Content-Type": "application/json", "Salver-Key": encodeURIComponent(this.#key.value.trim()) };
    const request = { method: "POST", headers, body: this.#body.value };
    const query = new URLSearchParams(this.#edited.has(this.#path) ? { path: this.#path.value.trim().replace(/^\/?/, "/") } : {});
    try {
      const answer = await call(this.#target, `predict?${query}`, request);
      this.#suggest(answer.path);
      replace(this.#answer, reply(answer));
    } catch (error) {
      replace(this.#answer, failure(error));
    }
    this.#send.ariaDisabled = null;
  }
}

function reply({ status, milliseconds, timing, retryAfter, body, truncated }) {
  const outcome = html("span", { class: `badge ${status < 300 ? "ok" : "broken"}` }, String(status));
  return [
    html("p", {}, outcome, muted(`${milliseconds} ms${truncated ? ", cut short" : ""}`)),
    retryAfter && html("p", { class: "muted" }, `Retry-After: ${retryAfter}`),
    html("pre", {}, body),
    timing && html("pre", { class: "muted" }, timing),
  ];
}

const failure = (error) => html("p", { class: "failure" }, error.message);
