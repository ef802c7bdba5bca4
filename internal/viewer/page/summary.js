/** @import {Overview, Profile} from './types.js' */
import { el, isTaken } from './dom.js';
import { FlameGraph } from './flame.js';
import { counted } from './format.js';
import { Tabs, layOut } from './shell.js';
import { FunctionTable, matcher } from './table.js';

/** @param {Profile} profile */
export function describeProfile({ sampled, total, calls, threads }) {
  const amounts = sampled ? counted(total, 'sample') : `${counted(total, 'instruction')} and ${counted(calls, 'call')}`;
  return `${amounts} in ${counted(threads, 'thread')}`;
}

/**
 * Fills the page with a flame graph and a table, for what has no timeline.
 * @param {Overview} overview
 * @param {Profile} profile
 * @param {(name: string, use: (named: number[]) => void) => void} [askNamed] asks the server, if there is one
 */
export function showSummary(overview, profile, askNamed) {
  const { functions } = overview;
  const flame = new FlameGraph(functions);
  const table = new FunctionTable(functions, (chosen) => flame.highlight((func) => func === chosen));
  const tabs = new Tabs();
  tabs.add('functions', 'Functions', table.element);
  tabs.addTexts(overview);
  tabs.show('crash');
  const field = el('input', { type: 'search', placeholder: 'Find a function  ( / )', 'aria-label': 'Find a function', spellcheck: 'false' });
  /** @type {ReturnType<typeof matcher>} */
  let matches = null;
  const filter = (/** @type {number[]} */ named) => {
    matches = matcher(functions, field.value, new Set(named));
    flame.highlight(matches);
    table.filter(matches);
  };
  field.addEventListener('input', () => {
    filter([]);
    askNamed?.(field.value.trim(), filter);
    tabs.show('functions');
  });
  addEventListener('keydown', (event) => {
    if (isTaken(event)) return;
    if (event.key === 'Escape') flame.highlight(matches);
    if (event.key !== '/') return;
    field.focus();
    event.preventDefault();
  });
  layOut(overview, describeProfile(profile), [el('div', { class: 'search' }, field)], flame.element, tabs.element);
  flame.show(profile);
  table.show(profile);
}
