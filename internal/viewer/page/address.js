// Keeps the model in the address, so that a view can be reloaded or passed on.

/** @import {Model} from './model.js' */
/** @import {Tabs} from './shell.js' */

/**
 * @param {Model} model
 * @param {Tabs} tabs
 */
function write({ axis, view, call, range, scope, sought, overview }, tabs) {
  const decimals = view.to - view.from > 1e4 ? 0 : 2;
  const fields = {
    axis,
    view: `${view.from.toFixed(decimals)},${view.to.toFixed(decimals)}`,
    call: call && `${call.thread},${call.start},${call.depth}`,
    range: range && `${range.from},${range.to}`,
    thread: scope >= 0 && String(scope),
    find: sought >= 0 && encodeURIComponent(overview.functions[sought].name),
    in: sought >= 0 && encodeURIComponent(overview.functions[sought].module),
    tab: tabs.current,
  };
  history.replaceState(null, '', `#${Object.entries(fields).filter(([, value]) => value).map((field) => field.join('=')).join('&')}`);
}

/**
 * Takes what is valid in the address. It reports whether there was a view.
 * @param {Model} model
 * @param {Tabs} tabs
 */
function read(model, tabs) {
  const fields = new URLSearchParams(location.hash.slice(1));
  const numbers = (/** @type {string} */ name, /** @type {number} */ length) => {
    const list = fields.get(name)?.split(',').map(Number);
    return list?.length === length && list.every((n) => Math.abs(n) < 2 ** 62) ? list : null;
  };
  const { threads, functions } = model.overview;
  const [axis, view, call, range, scope] = [fields.get('axis'), numbers('view', 2), numbers('call', 3), numbers('range', 2), numbers('thread', 1)];
  const showTab = () => tabs.show(fields.get('tab') ?? '');
  model.deselect();
  if (axis === 'time' || axis === 'instructions') model.setAxis(axis);
  model.setView(view ? { from: view[0], to: view[1] } : model.whole());
  model.setRange(range && { from: range[0], to: range[1] }, scope && threads[scope[0]] ? scope[0] : -1);
  model.seek(functions.findIndex(({ name, module }) => name === fields.get('find') && module === (fields.get('in') ?? '')));
  if (call && threads[call[0]] && call.every((n) => Number.isInteger(n) && n >= 0)) {
    model.select({ thread: call[0], at: call[1], depth: call[2] }, view ? 'stay' : 'frame', showTab);
  }
  showTab();
  return Boolean(view ?? call);
}

/**
 * Applies the address, and from then on keeps it in step. It reports whether the address had a view.
 * @param {Model} model
 * @param {Tabs} tabs
 */
export function followAddress(model, tabs) {
  const hadView = read(model, tabs);
  let timer = 0;
  // Browsers limit how often the address may change.
  const writeSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(() => write(model, tabs), 150);
  };
  for (const topic of /** @type {const} */ (['view', 'call', 'range', 'sought'])) model.on(topic, writeSoon);
  const { onChange } = tabs;
  tabs.onChange = () => {
    onChange();
    writeSoon();
  };
  addEventListener('hashchange', () => read(model, tabs));
  return hadView;
}
