// All talk with the server: its status, which is followed, and the replies that are fetched while they are on show.

import { setClock } from "./words.js";

// Together these bound how long a server can hang before the page says so.
const POLL_MS = 4000;
const STATUS_TIMEOUT_MS = 8000;
const HIDDEN_POLL_MS = 30000;
const REPLY_TIMEOUT_MS = 60000;
const RETRY_MS = 2000;
const REST_MS = 100;

// Relative to the page, so that it works below a proxy's prefix. `origin` leaves out any password in the address.
const base = new URL(".", location.origin + location.pathname);
export const urlOf = (route, query = {}) =>
  new URL(`v1/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`, base).href;

// A failure has a `message`, and the `code` of the reply if there was one.
async function get(url, timeout, controller = new AbortController()) {
  const timer = setTimeout(() => controller.abort(), timeout);
  try {
    // With this header a refused token is a plain 401. Without it the browser would hold the reply behind a login box.
    const headers = { "X-Requested-With": "fetch" };
    const reply = await fetch(url, { cache: "no-store", headers, signal: controller.signal });
    const text = await reply.text();
    const isJson = reply.headers.get("Content-Type")?.includes("json");
    if (reply.ok && isJson) return { text };
    const isOurs = reply.headers.get("Content-Type")?.startsWith("text/plain");
    // The browser adds the password itself, so only the server can tell whether there was one.
    const isTokenSent = reply.headers.get("WWW-Authenticate")?.includes("invalid_token");
    return { failure: { code: reply.status, isTokenSent, message: (isOurs && text.trim()) || `an unexpected reply, ${reply.status}` } };
  } catch {
    return { failure: { message: "the server does not answer" } };
  } finally {
    clearTimeout(timer);
  }
}

// For a moment as it stops or starts, a server knows nothing. The status before that is the better one to keep.
const isBlank = ({ passive, sinks, attention }) => !passive && !Object.keys(sinks).length && attention.every(({ kind }) => kind === "starting");

export class Server {
  // The last status that came, and why no newer one has.
  status;
  failure;
  #onChange;
  #events;
  #asked = 0;
  #isDue = false;
  #isAsking = false;
  #replies = new Map();

  constructor(onChange) {
    this.#onChange = onChange;
    document.addEventListener("visibilitychange", () => this.#refresh());
    setInterval(() => (!document.hidden || Date.now() - this.#asked > HIDDEN_POLL_MS) && this.#refresh(), POLL_MS);
    this.#refresh();
  }

  // One at a time: whatever happens meanwhile is served by one further round.
  async #refresh() {
    this.#isDue = true;
    if (this.#isAsking) return;
    this.#isAsking = true;
    while (this.#isDue) {
      [this.#isDue, this.#asked] = [false, Date.now()];
      const { text, failure } = await get(urlOf("status"), STATUS_TIMEOUT_MS);
      const status = text && JSON.parse(text);
      this.failure = failure ?? (this.status?.revision && isBlank(status) ? { code: 503, message: "it is stopping or starting" } : undefined);
      if (!this.failure) {
        this.status = status;
        setClock(this.status.time);
      }
      this.#listen();
      queueMicrotask(this.#onChange);
      await new Promise((resolve) => setTimeout(resolve, REST_MS));
    }
    this.#isAsking = false;
  }

  // A hidden tab gives its stream up, since a browser allows only six connections to one server.
  #listen() {
    if (document.hidden || this.failure) {
      this.#events?.close();
      this.#events = undefined;
    } else if (!this.#events) {
      const events = (this.#events = new EventSource(new URL("v1/events?status", base)));
      events.addEventListener("status", () => this.#refresh());
      events.addEventListener("error", () => {
        events.close();
        this.#refresh();
        setTimeout(() => this.#events === events && (this.#events = undefined), RETRY_MS);
      });
    }
  }

  // What is known of `url` so far, as `{data, failure}`. It is fetched again when `version` changes or after a failure.
  // Its old data stays meanwhile, and so does that of an earlier URL with the same `key`.
  reply(url, version, { key = url, parse = (data) => data } = {}) {
    if (!this.#replies.has(key)) this.#replies.set(key, {});
    const reply = this.#replies.get(key);
    const wanted = JSON.stringify([url, version]);
    reply.isUsed = true;
    if (!reply.controller && !this.failure && (reply.fetched !== wanted || Date.now() >= reply.retryAt)) {
      reply.controller = new AbortController();
      get(url, REPLY_TIMEOUT_MS, reply.controller).then(({ text, failure }) => {
        if (this.#replies.get(key) !== reply) return;
        const isFinal = !failure || failure.code === 400 || failure.code === 404;
        Object.assign(reply, { failure, controller: null, fetched: wanted, retryAt: isFinal ? Infinity : Date.now() + RETRY_MS });
        if (isFinal && text !== reply.text) Object.assign(reply, { text, data: text && parse(JSON.parse(text)) });
        if (!isFinal) setTimeout(this.#onChange, RETRY_MS + REST_MS);
        this.#onChange();
      });
    }
    return { data: reply.data, failure: reply.failure ?? (reply.data ? undefined : this.failure) };
  }

  // Forgets the replies that nobody has asked for since the last call.
  dropUnused() {
    for (const [key, reply] of this.#replies) {
      if (!reply.isUsed) {
        reply.controller?.abort();
        this.#replies.delete(key);
      }
      reply.isUsed = false;
    }
  }
}
