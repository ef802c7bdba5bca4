// What the server sends. Threads and functions are named by their index in the overview.
// A place is the number of instructions that a thread has run.

/**
 * @typedef {object} Overview
 * @property {string} title
 * @property {Func[]} functions
 * @property {Thread[]} threads none in a sampled profile or a report
 * @property {'' | 'ns' | 'ticks'} timeUnit
 * @property {string} origin the recording's time at 0 on the time axis
 * @property {boolean} stretched recording has slowed the program down
 * @property {string} notes what the recording lacks
 * @property {string} crash
 * @property {number} crashed a thread, or -1
 */

/** @typedef {{name: string, short?: string, module: string, aliases?: string[]}} Func */

/**
 * @typedef {object} Thread
 * @property {number} pid
 * @property {number} tid
 * @property {string} name
 * @property {number} instructions
 * @property {number} depth
 * @property {number} gaps
 * @property {number} from in time
 * @property {number} to
 */

/**
 * @typedef {object} Profile
 * @property {boolean} sampled
 * @property {number} total
 * @property {number} calls
 * @property {number} threads
 * @property {number[]} nodes depth, function, calls, self and total of each, callers first
 * @property {number} omitted the largest total of a node that is left out
 * @property {number[]} costs function, calls, self and total of each
 */

/**
 * @typedef {object} Picture one thread in a window, in pixels
 * @property {number[]} calls depth, function, left, right, a place inside, and instructions or -1
 * @property {number[]} crowds depth, function, left, right and quarters filled
 * @property {number[]} sampled left and right
 * @property {number[]} waits left and right
 * @property {{left: number, right: number, count: number, cause: string}[]} gaps
 * @property {number} depth
 * @property {boolean} rough a fine picture would have more detail
 */

/** @typedef {{thread: number, at: number, depth: number}} CallRef */

/** @typedef {'seen' | 'unseen' | 'switch'} Bound */

/**
 * @typedef {object} Call
 * @property {number} thread
 * @property {number} depth
 * @property {number} start a place
 * @property {number} end
 * @property {number} from in time
 * @property {number} to
 * @property {Bound} began
 * @property {Bound} ended
 * @property {number[]} stack functions, innermost first
 * @property {string[] | null} arguments
 * @property {string[] | null} results
 */

/** @typedef {{at: number, addr?: string, text?: string, source?: string, function?: number, length?: number}} CodeLine */

/** @typedef {{from: number, to: number, lines: CodeLine[], warning?: string}} CodePage */

/** @typedef {CallRef & {instructions: number, from: number, length: number}} Hit */

/** @typedef {'time' | 'instructions'} Axis */

/** @typedef {{from: number, to: number}} Span */

export {};
