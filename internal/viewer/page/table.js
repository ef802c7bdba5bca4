/** @import {Func, Profile} from './types.js' */
import { button, el, fill } from './dom.js';
import { count, percent } from './format.js';
import { colorOf } from './theme.js';

/** @typedef {{func: number, name: string, module: string, calls: number, self: number, total: number}} Cost */
/** @typedef {Exclude<keyof Cost, 'func'>} Column */

/** @type {[Column, string][]} */
const columns = [['self', 'Self'], ['total', 'Total'], ['calls', 'Calls'], ['name', 'Function'], ['module', 'Module']];
const pageRows = 200;

/** @param {Column} column */
const isText = (column) => column === 'name' || column === 'module';

/**
 * Returns a function's name after a dot of its colour.
 * @param {Func} func
 * @param {string} [name]
 */
export function swatched(func, name = func.name) {
  const dot = el('span', { class: 'swatch' });
  dot.style.background = colorOf(func);
  return el('span', { title: func.name }, dot, name);
}

export class FunctionTable {
  /**
   * @param {Func[]} functions
   * @param {(func: number) => void} choose
   */
  constructor(functions, choose) {
    this.functions = functions;
    this.choose = choose;
    this.element = el('div', { class: 'scroller' });
    /** @type {Cost[]} */
    this.costs = [];
    /** @type {Column} */
    this.column = 'self';
    this.descending = true;
    this.limit = pageRows;
    this.total = 0;
    this.sampled = false;
    /** @type {((func: number) => boolean) | null} */
    this.matches = null;
    addEventListener('themechange', () => this.render());
  }

  /** @param {Profile} profile */
  show({ costs, total, sampled }) {
    this.costs = [];
    for (let i = 0; i < costs.length; i += 4) {
      const { name, module } = this.functions[costs[i]];
      this.costs.push({ func: costs[i], name, module, calls: costs[i + 1], self: costs[i + 2], total: costs[i + 3] });
    }
    this.total = total;
    this.sampled = sampled;
    this.filter(this.matches);
  }

  /** @param {((func: number) => boolean) | null} matches */
  filter(matches) {
    this.matches = matches;
    this.limit = pageRows;
    this.render();
  }

  /** @param {Column} column */
  sortBy(column) {
    this.descending = column === this.column ? !this.descending : !isText(column);
    this.column = column;
    this.render();
    /** @type {HTMLElement | null} */ (this.element.querySelector('[aria-sort] button'))?.focus();
  }

  render() {
    const { column, matches, limit } = this;
    const sign = this.descending ? -1 : 1;
    const costs = this.costs.filter(({ func }) => !matches || matches(func))
      .sort((a, b) => sign * (Number(a[column] > b[column]) - Number(a[column] < b[column])));
    const shown = columns.filter(([key]) => key !== 'calls' || !this.sampled);
    const headings = shown.map(([key, label]) => {
      const heading = el('th', { class: isText(key) ? key : `number ${key}`, scope: 'col' }, button(label, () => this.sortBy(key)));
      if (key === column) heading.setAttribute('aria-sort', this.descending ? 'descending' : 'ascending');
      return heading;
    });
    const rows = costs.slice(0, limit).map((cost) => el('tr', {}, ...shown.map(([key]) => this.cell(cost, key))));
    const showMore = () => {
      this.limit += 5 * pageRows;
      this.render();
    };
    fill(this.element,
      el('table', { class: 'functions' }, el('thead', {}, el('tr', {}, ...headings)), el('tbody', {}, ...rows)),
      costs.length === 0 && el('p', { class: 'empty' }, matches ? 'No function here has such a name.' : 'Nothing ran here.'),
      costs.length > limit && button(`Show more of the other ${count(costs.length - limit)}`, showMore, { class: 'more' }));
  }

  /**
   * @param {Cost} cost
   * @param {Column} column
   */
  cell(cost, column) {
    if (column === 'name') return el('td', {}, button(swatched(this.functions[cost.func]), () => this.choose(cost.func), { class: 'link' }));
    if (column === 'module') return el('td', { class: 'muted' }, cost.module);
    if (column === 'calls') return el('td', { class: 'number' }, count(cost.calls));
    const share = percent(cost[column], this.total);
    const cell = el('td', { class: 'number meter' }, el('span', {}, count(cost[column])), el('span', { class: 'share' }, share));
    cell.style.backgroundSize = `${share} 70%`;
    return cell;
  }
}

/**
 * Returns a test for the functions that some text names or whose name holds it, or null if there is no text.
 * @param {Func[]} functions
 * @param {string} text
 * @param {Set<number>} [named] what the server takes the text to name
 */
export function matcher(functions, text, named) {
  const wanted = text.trim().toLowerCase();
  const holds = (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
  const matches = (/** @type {number} */ func) => Boolean(named?.has(func) || holds(functions[func].name) || functions[func].aliases?.some(holds));
  return wanted ? matches : null;
}
