import { button, el, fill } from './dom.js';

/** @typedef {Record<string, string | number | string[] | undefined>} Parameters */
/** @typedef {{signal?: AbortSignal, onProgress?: (share: number, partial: any) => void}} AskOptions */

/**
 * Asks the server a question. The result is undefined if there is none.
 * @param {string} question
 * @param {Parameters} parameters
 * @param {AskOptions} [options]
 * @returns {Promise<any>}
 */
export async function ask(question, parameters, { signal, onProgress } = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    for (const item of [value ?? []].flat()) query.append(name, String(item));
  }
  const stopped = () => {
    signal?.throwIfAborted();
    throw new Error('The server has stopped. Run “backtrail view” again, and open its new address.');
  };
  const response = await fetch(`api/${question}?${query}`, { signal }).catch(stopped);
  if (!response.body || response.status === 403) return stopped();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ''; ;) {
    const { value, done } = await reader.read().catch(stopped);
    if (done) return stopped();
    signal?.throwIfAborted();
    const lines = (pending + value).split('\n');
    pending = lines.pop() ?? '';
    for (const line of lines) {
      const { progress, partial, result, error } = JSON.parse(line);
      if (error) throw new Error(error);
      if (progress === undefined) return result;
      onProgress?.(progress, partial);
    }
  }
}

/** Asks questions of which only the latest matters. */
export class Asker {
  controller = new AbortController();

  /**
   * Passes the result on, unless another question comes first. A failure is shown to the user.
   * @param {string} question
   * @param {Parameters} parameters
   * @param {(result: any) => void} use
   * @param {AskOptions['onProgress']} [onProgress]
   */
  ask(question, parameters, use, onProgress) {
    this.cancel();
    const { signal } = this.controller;
    ask(question, parameters, { signal, onProgress }).then(use, (error) => signal.aborted || complain(error));
  }

  cancel() {
    this.controller.abort();
    this.controller = new AbortController();
  }
}

const banner = el('div', { class: 'banner', role: 'alert' });

/** @param {Error} error */
export function complain(error) {
  fill(banner, el('span', {}, error.message), button('Close', () => banner.remove()));
  document.body.append(banner);
}
