// Fetching series and slices, and prefetching the neighbours.

const MAX_BYTES = 160 * 2 ** 20; // for each pane
const AT_ONCE = 2;
const AHEAD = 12;
const BEHIND = 4;

export class SignedOut extends Error {}

/** The response, or an error with the node's reason. */
export async function request(url, options = {}) {
  const headers = { Accept: "application/json", ...options.headers };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error("the node did not answer");
  });
  if (response.redirected || response.status === 401) throw new SignedOut("your session has ended");
  if (response.ok) return response;
  const { detail, field } = await response.json().catch(() => ({ detail: `error ${response.status}` }));
  throw Object.assign(new Error(detail), { status: response.status, field });
}

/** Puts an error into an element, with the way back in if the session has ended. */
export function explain(element, error, more = "") {
  element.textContent = `${error.message[0].toUpperCase()}${error.message.slice(1)}. ${more} `;
  if (error instanceof SignedOut) {
    const href = `/login?${new URLSearchParams({ next: location.pathname })}`;
    element.append(Object.assign(document.createElement("a"), { href, text: "Sign in again" }));
  }
}

async function fetchSlice(url) {
  const buffer = await (await request(url)).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  return { ...header, levels: new Uint16Array(buffer, 4 + length) };
}

export class Slices {
  #kept = new Map(); // the least recently used first
  #bytes = 0;
  #fetching = new Set();
  #failed = new Map();
  #wanted = [];

  /** `arrived` is called after each fetch, whether or not it succeeded. */
  constructor(arrived) {
    this.arrived = arrived;
  }

  get(url) {
    const slice = this.#kept.get(url);
    if (this.#kept.delete(url)) this.#kept.set(url, slice);
    return slice;
  }

  failure(url) {
    return this.#failed.get(url);
  }

  /** Drops earlier requests, so that fast scrolling builds no backlog. */
  want(urlOf, index, count, direction) {
    const offsets = [0];
    for (let n = 1; n <= AHEAD; n++) offsets.push(n * direction, ...(n <= BEHIND ? [-n * direction] : []));
    this.#wanted = offsets.map((n) => index + n).filter((n) => n >= 0 && n < count).map(urlOf);
    this.#failed.clear();
    this.#pump();
  }

  #pump() {
    for (const [place, url] of this.#wanted.entries()) {
      if (this.#kept.has(url) || this.#fetching.has(url) || this.#failed.has(url)) continue;
      // The slice to be shown may take one more connection than its neighbours.
      if (this.#fetching.size >= AT_ONCE + (place === 0)) return;
      this.#fetch(url);
    }
  }

  async #fetch(url) {
    this.#fetching.add(url);
    try {
      const slice = await fetchSlice(url);
      this.#kept.set(url, slice);
      this.#bytes += slice.levels.byteLength;
      for (const [oldest, { levels }] of this.#kept) {
        if (this.#bytes <= MAX_BYTES) break;
        this.#kept.delete(oldest);
        this.#bytes -= levels.byteLength;
      }
    } catch (error) {
      this.#failed.set(url, error);
    }
    this.#fetching.delete(url);
    this.#pump();
    this.arrived();
  }
}
