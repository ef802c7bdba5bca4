/** @import {Axis, Overview, Profile} from './types.js' */
import { followAddress } from './address.js';
import { Asker, ask, complain } from './api.js';
import { Details } from './details.js';
import { button, el, fill } from './dom.js';
import { FlameGraph } from './flame.js';
import { followKeys, helpButton } from './keys.js';
import { Model } from './model.js';
import { followPointer } from './pointer.js';
import { rangeBar } from './range.js';
import { Search } from './search.js';
import { Tabs, layOut } from './shell.js';
import { describeProfile, showSummary } from './summary.js';
import { FunctionTable } from './table.js';
import { applyTheme, assignHues } from './theme.js';
import { Timeline } from './timeline.js';

/** @param {Model} model */
function axisSwitch(model) {
  const choice = (/** @type {Axis} */ axis, /** @type {string} */ label) => {
    const element = button(label, () => model.setAxis(axis));
    const update = () => element.setAttribute('aria-pressed', String(model.axis === axis));
    model.on('axis', update);
    update();
    if (axis === 'time' && !model.overview.timeUnit) {
      element.disabled = true;
      element.title = 'This recording has no timestamps';
    }
    return element;
  };
  return el('div', { class: 'segments', role: 'group', 'aria-label': 'Axis' }, choice('time', 'Time'), choice('instructions', 'Instructions'));
}

/**
 * @param {Model} model
 * @param {Tabs} tabs
 */
function openAtCrash(model, tabs) {
  const { crashed: thread, threads } = model.overview;
  const end = threads[thread].instructions;
  const shown = 1000;
  model.setView({ from: end - shown, to: end + shown / 20 });
  model.select({ thread, at: end, depth: -1 }, 'stay', () => tabs.show('crash'));
}

/**
 * @param {Overview} overview
 * @param {Profile} whole
 */
function showTrace(overview, whole) {
  const model = new Model(overview);
  const tabs = new Tabs();
  const timeline = new Timeline(model);
  const search = new Search(model, () => {
    tabs.show('slowest');
    timeline.surface.element.focus();
  });
  const flame = new FlameGraph(overview.functions);
  const table = new FunctionTable(overview.functions, (func) => search.choose(func));
  for (let i = 0; i < whole.costs.length; i += 4) search.weights[whole.costs[i]] = whole.costs[i + 3];
  search.onInput = (matches) => {
    flame.highlight(matches ?? (model.sought < 0 ? null : (func) => func === model.sought));
    table.filter(matches);
  };
  const range = rangeBar(model, whole, (profile) => {
    flame.show(profile);
    table.show(profile);
  });

  const isAboutRange = () => tabs.current === 'flame' || tabs.current === 'functions';
  tabs.bar.append(range);
  tabs.onChange = () => { range.hidden = !isAboutRange(); };
  tabs.add('flame', 'Flame graph', flame.element);
  tabs.add('functions', 'Functions', table.element);
  tabs.add('call', 'Call', new Details(model, (func) => search.choose(func)).element);
  tabs.add('slowest', 'Slowest calls', search.panel);
  tabs.addTexts(overview);
  model.on('call', () => model.call && !search.isSelecting && tabs.show('call'));
  model.on('range', () => model.range && !isAboutRange() && tabs.show('flame'));

  const helper = helpButton();
  layOut(overview, describeProfile(whole), [search.element, axisSwitch(model), helper], timeline.element, tabs.element);
  followKeys(timeline, followPointer(timeline), search, helper);
  if (!followAddress(model, tabs) && overview.crashed >= 0) openAtCrash(model, tabs);
  timeline.surface.element.focus();
}

async function start() {
  applyTheme();
  const progress = el('progress', { 'aria-label': 'Reading the recording' });
  const label = el('p', {}, 'Reading the recording');
  fill(document.body, el('div', { class: 'loading' }, el('span', { class: 'brand' }, 'backtrail'), progress, label));
  /** @type {Overview} */
  const overview = await ask('overview', {}, {
    onProgress(share) {
      if (share === 0) return;
      progress.value = share;
      label.textContent = `Reading the recording: ${Math.floor(100 * share)}%`;
    },
  });
  /** @type {Profile} */
  const whole = await ask('profile', {});
  assignHues(overview.functions);
  const namer = new Asker();
  if (overview.threads.length > 0) showTrace(overview, whole);
  else showSummary(overview, whole, (name, use) => namer.ask('match', { name }, use));
}

start().catch(complain);
