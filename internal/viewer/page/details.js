/** @import {Call, CodeLine, CodePage} from './types.js' */
/** @import {Model} from './model.js' */
import { Asker } from './api.js';
import { button, el, fill } from './dom.js';
import { count, counted, measure, position, shortName, threadName } from './format.js';
import { swatched } from './table.js';

const beginnings = { seen: '', unseen: 'Its call is not in the trace.', switch: 'It goes on here after a switch of stack.' };
const endings = { seen: '', unseen: 'It had not returned when the trace ended.', switch: 'The thread left it here for another stack.' };

/** Shows the selected call. */
export class Details {
  /**
   * @param {Model} model
   * @param {(func: number) => void} find
   */
  constructor(model, find) {
    this.model = model;
    this.find = find;
    this.element = el('div', { class: 'details' });
    this.asker = new Asker();
    model.on('call', () => this.render());
    addEventListener('themechange', () => this.render());
    this.render();
  }

  render() {
    const { call } = this.model;
    this.asker.cancel();
    if (call) fill(this.element, this.facts(call), this.stack(call), this.code(call));
    else fill(this.element, el('p', { class: 'empty' }, 'Click a call in the timeline, or press an arrow key there.'));
  }

  /** @param {Call} call */
  facts(call) {
    const { model } = this;
    const { functions, threads, timeUnit, origin } = model.overview;
    const func = functions[call.stack[0]];
    const fact = (/** @type {string} */ name, /** @type {string | false | undefined} */ value) =>
      value && el('div', {}, el('dt', {}, name), el('dd', { 'data-fact': name }, value));
    const time = origin === '0' || timeUnit !== 'ns' ? position(call.from, 1, timeUnit) : recordedTime(origin, call.from);
    return el('section', { class: 'facts scroller' },
      el('h2', { 'aria-live': 'polite' }, swatched(func)),
      el('dl', {},
        fact('Module', func.module),
        fact('Thread', threadName(threads[call.thread])),
        fact('Instructions', count(call.end - call.start)),
        fact('Duration', timeUnit !== '' && measure(call.to - call.from, timeUnit)),
        fact('Starts after', counted(call.start, 'instruction')),
        fact('Starts at', timeUnit !== '' && (timeUnit === 'ns' ? time : `${time} ticks`)),
        fact('Arguments', call.arguments?.join(', ')),
        fact('Returns', call.results?.join(', '))),
      el('p', { class: 'muted' }, `${beginnings[call.began]} ${endings[call.ended]}`.trim()),
      el('div', { class: 'actions' },
        button('Zoom to it', () => model.frame(model.extentOfCall(call)), { title: 'F' }),
        button('Make it the range', () => model.setRange(model.extentOfCall(call), call.thread), { title: 'M' }),
        button('Slowest calls', () => this.find(call.stack[0]))));
  }

  /** @param {Call} call */
  stack({ stack, thread, start, depth }) {
    const { functions } = this.model.overview;
    const frames = stack.map((func, i) => el('li', {}, button(swatched(functions[func], shortName(functions[func])),
      () => this.model.select({ thread, at: start, depth: depth - i }, 'reveal'), { class: 'link' })));
    return el('section', { class: 'stack' }, el('h3', {}, 'Stack, innermost first'), el('div', { class: 'scroller' },
      el('ol', { start: '0' }, ...frames),
      depth >= stack.length && el('p', { class: 'empty' }, `and ${counted(depth + 1 - stack.length, 'more caller')}`)));
  }

  /** @param {Call} call */
  code(call) {
    const { thread, start, end, depth } = call;
    const body = el('tbody');
    const scroller = el('div', { class: 'scroller', tabindex: '0' });
    const warning = el('p', { class: 'empty', hidden: '' });
    const shown = { from: start, to: end };
    /** @param {{start: number} | {end: number}} bound */
    const load = (bound, adds = true) => this.asker.ask('code', { thread, at: start, depth, ...bound }, (/** @type {CodePage} */ page) => {
      const rows = page.lines.map((line, i) => this.rowOf(call, line, page.lines[i - 1]));
      const below = scroller.scrollHeight - scroller.scrollTop;
      warning.textContent = page.warning ?? '';
      warning.hidden = !page.warning;
      if (!adds) body.replaceChildren();
      if (!adds || 'end' in bound) shown.from = page.from;
      if (!adds || 'start' in bound) shown.to = page.to;
      if ('end' in bound) body.prepend(...rows);
      else body.append(...rows);
      earlier.hidden = shown.from <= start;
      later.hidden = shown.to >= end;
      if (!adds) scroller.scrollTop = 'end' in bound ? scroller.scrollHeight : 0;
      else if ('end' in bound) scroller.scrollTop = scroller.scrollHeight - below;
    });
    const earlier = button('Earlier instructions', () => load({ end: shown.from }), { class: 'more', hidden: '' });
    const later = button('Later instructions', () => load({ start: shown.to }), { class: 'more', hidden: '' });
    fill(scroller, warning, earlier, el('table', {}, body), later, start === end && el('p', { class: 'empty' }, 'It ran no instruction.'));
    // What led to a crash is at the end.
    load(thread === this.model.overview.crashed && call.ended === 'unseen' ? { end } : { start }, false);
    return el('section', { class: 'code' },
      el('h3', {}, 'What it ran', el('span', { class: 'spacer' }),
        button('start', () => load({ start }, false), { class: 'link' }), button('end', () => load({ end }, false), { class: 'link' })),
      scroller);
  }

  /**
   * @param {Call} call
   * @param {CodeLine} line
   * @param {CodeLine | undefined} before
   */
  rowOf({ thread, start, depth }, { at, addr, text, source, function: callee, length = 0 }, before) {
    const offset = el('td', { class: 'number muted' }, `+${count(at - start)}`);
    if (callee === undefined) {
      const place = source !== before?.source && source?.replace(/^[^(]*\//, '');
      return el('tr', { class: 'instruction' },
        offset, el('td', { class: 'addr muted' }, addr), el('td', { class: 'text' }, text), el('td', { class: 'source', title: source ?? '' }, place));
    }
    const func = this.model.overview.functions[callee];
    return el('tr', { class: 'callee' }, offset, el('td', { colspan: '3' },
      button(swatched(func, shortName(func)), () => this.model.select({ thread, at, depth: depth + 1 }, 'reveal'), { class: 'link' }),
      el('span', { class: 'muted' }, ` ${counted(length, 'instruction')}`)));
  }
}

/**
 * Returns a time as the recording has it, and as "decode" prints it.
 * @param {string} origin
 * @param {number} since
 */
function recordedTime(origin, since) {
  const digits = String(BigInt(origin) + BigInt(Math.round(since))).padStart(10, '0');
  return `${position(since, 1, 'ns')} (${digits.slice(0, -9)}.${digits.slice(-9)})`;
}
