<?php
/**
 * Plugin Name: Ensue
 * Description: Records chosen hooks for Ensue. Written by `ensue wordpress plugin`: run that again instead of editing it.
 * Requires at least: 5.6
 * Requires PHP: 7.2
 */

namespace Ensue;

defined( 'ABSPATH' ) || exit;

const SETTINGS = <<<'JSON'
{{ settings }}
JSON;

/** Runs work of ours so that it cannot break the page, or disturb the page's last query. */
function safely( callable $work ) {
	global $wpdb;
	static $busy = false;
	if ( $busy ) {
		return; // Our own queries fire hooks too.
	}
	$busy = true;
	$kept = array();
	foreach ( array( 'insert_id', 'rows_affected', 'num_rows', 'last_error', 'last_query', 'last_result', 'suppress_errors' ) as $name ) {
		$kept[ $name ] = $wpdb->$name;
	}
	$wpdb->suppress_errors = true;
	set_error_handler( '__return_true' );
	try {
		$work();
	} catch ( \Throwable $error ) {
		error_log( 'Ensue: ' . $error->getMessage() );
	} finally {
		restore_error_handler();
		foreach ( $kept as $name => $value ) {
			$wpdb->$name = $value;
		}
		$busy = false;
	}
}

/** Calls $work with a hook's arguments, before a callback can exit. A filter's value is kept. */
function on( $hook, callable $work, $priority = PHP_INT_MIN ) {
	$callback = function ( ...$args ) use ( $work ) {
		safely(
			function () use ( $work, $args ) {
				$work( ...$args );
			}
		);
		return $args[0] ?? null;
	};
	add_filter( $hook, $callback, $priority, 30 );
}

/** The fields of WordPress's own objects that may leave. It makes no query. */
final class State {
	/** @return array|null Null for an object of any other class. */
	public static function of( $object ) {
		if ( $object instanceof \WP_User ) {
			return $object->exists() ? self::user( $object ) : null;
		}
		if ( $object instanceof \WP_Post ) {
			return self::post( $object );
		}
		return $object instanceof \WP_Comment ? self::comment( $object ) : null;
	}

	public static function user( \WP_User $user, array $newer = array() ) {
		$data = $newer + (array) $user->data;
		return array(
			'id'           => (int) $user->ID,
			'login'        => (string) $data['user_login'],
			'email'        => (string) $data['user_email'],
			'display_name' => (string) $data['display_name'],
			'url'          => (string) $data['user_url'],
			'roles'        => array_values( array_map( 'strval', $user->roles ) ),
			'registered'   => self::time( $data['user_registered'] ),
		);
	}

	public static function post( \WP_Post $post ) {
		return array(
			'id'        => (int) $post->ID,
			'type'      => (string) $post->post_type,
			'status'    => (string) $post->post_status,
			'title'     => (string) $post->post_title,
			'slug'      => (string) $post->post_name,
			'content'   => self::is_internal( $post ) ? '' : (string) $post->post_content,
			'excerpt'   => (string) $post->post_excerpt,
			'author_id' => (int) $post->post_author,
			'parent_id' => (int) $post->post_parent,
			'date'      => self::time( $post->post_date_gmt ),
		);
	}

	public static function comment( \WP_Comment $comment ) {
		$statuses = array( 'pending', 'approved' );
		return array(
			'id'        => (int) $comment->comment_ID,
			'post_id'   => (int) $comment->comment_post_ID,
			'parent_id' => (int) $comment->comment_parent,
			'user_id'   => (int) $comment->user_id,
			'type'      => (string) $comment->comment_type,
			'status'    => $statuses[ $comment->comment_approved ] ?? (string) $comment->comment_approved,
			'author'    => (string) $comment->comment_author,
			'email'     => (string) $comment->comment_author_email,
			'content'   => (string) $comment->comment_content,
		);
	}

	/** A changeset holds the values of settings, whatever they are. */
	public static function is_internal( \WP_Post $post ) {
		return in_array( $post->post_type, array( 'customize_changeset', 'oembed_cache' ), true );
	}

	private static function time( $gmt ) {
		return preg_match( '/^[1-9]\d{3}-(?!00)\d\d-(?!00)\d\d \d\d:\d\d:\d\d$/', (string) $gmt ) ? strtr( $gmt, ' ', 'T' ) . 'Z' : null;
	}
}

/** Copies a forwarded hook's arguments as plain values, without their secrets. */
final class Sieve {
	const NAME = '/pass(?:w|phrase|code)|secret(?!ar)|token|credential|cookie|authoriz|(?:api|access|private|license|auth|consumer|client|site|app|aws|ssh)keys?|(?:smtp|db|ftp|user|admin|mail)pass|pwd|sess(?:ion)?id|adminhash|newuseremail|wpnonce|card_?num|(?<![a-z])(?:pass|pw|keys?|hash(?:ed|es)?|salts?|nonce|auth|authenticate|signature|session|cvv|cvc|otp|pin)(?![a-z])/';
	/** These pass passwords and keys as bare text, though their names do not say so. */
	const HOOK  = '/^after_signup_|^wpmu_(?:signup|activate|welcome)|^signup_(?:user|site)_meta|^update_welcome_|new_(?:user|blog|site)_notif|invited?_user|user_request|user_confirmed|recovery_mode|installed_email|wp_mail|phpmailer|^xmlrpc_call|^query$|^log_query|^sanitize_(?:text|key)|^esc_|_escape$|^pre_kses/';
	const LABEL = '/^(?:meta_key|key|option_name|option|setting|field|label|name|id)$/';
	const VALUE = array( 'value', 'meta_value', 'option_value' );
	const HASH  = '/\$(?:P|H|wp|2[abxy]|argon2\w*|generic)\$\S{20}/';

	private $known = array();
	private $open  = array();
	private $room;

	/** @return array The arguments that $names asks for, under those names. */
	public static function sift( $hook, array $names, array $args ) {
		$args       = array_values( $args );
		$sieve      = new self( $args );
		$no_text    = self::is_secret( $hook ) || preg_match( self::HOOK, $hook );
		$has_label  = preg_match( '/(?:option|meta|metadata|transient|setting)$/', $hook );
		$in_setting = 'pre_update_option' === $hook && self::names_secret( $args[1] ?? null );
		$sifted     = array();
		foreach ( $args as $place => $value ) {
			$name     = $names[ $place ] ?? '_';
			$is_label = 'meta_key' === $name || ( 'key' === $name && $has_label && $place < 3 );
			if ( $in_setting || ( self::is_secret( $name ) && ! $is_label ) ) {
				$sieve->remember( $value );
				$sifted[ $name ] = null;
			} else {
				$sifted[ $name ] = $value;
			}
			// As in updated_option( 'stripe_secret', $old, $new ).
			$may_name   = $has_label || ( 'id' !== $name && preg_match( self::LABEL, $name ) );
			$in_setting = $in_setting || ( $may_name && self::names_secret( $value ) );
		}
		unset( $sifted['_'] );
		foreach ( $sifted as $name => $value ) {
			$sifted[ $name ] = $sieve->whole( $value, $no_text );
		}
		return $sifted;
	}

	/** Learns the request's secrets, since they turn up again under other names. */
	private function __construct( array $args ) {
		foreach ( array( 'DB_PASSWORD', 'ENSUE_SECRET', 'AUTH_KEY', 'AUTH_SALT', 'SECURE_AUTH_KEY', 'SECURE_AUTH_SALT', 'LOGGED_IN_KEY', 'LOGGED_IN_SALT', 'NONCE_KEY', 'NONCE_SALT' ) as $constant ) {
			$this->remember( defined( $constant ) ? constant( $constant ) : null );
		}
		foreach ( $_COOKIE as $name => $value ) {
			if ( preg_match( '/^wordpress|^wp-|sess/i', $name ) || self::is_secret( $name ) ) {
				$this->remember( $value, 20 );
			}
		}
		foreach ( array_merge( $args, wp_unslash( array( $_POST, $_GET ) ) ) as $value ) {
			if ( is_array( $value ) || is_object( $value ) ) {
				$this->whole( $value, true );
			}
		}
	}

	private static function is_secret( $name ) {
		return (bool) preg_match( self::NAME, strtolower( preg_replace( '/(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])/', '_', (string) $name ) ) );
	}

	private static function names_secret( $value ) {
		return is_string( $value ) && strlen( $value ) <= 191 && substr_count( $value, ' ' ) < 4 && self::is_secret( $value );
	}

	private function whole( $value, $no_text ) {
		$this->room = 20000;
		return $this->copy( $value, $no_text, 0 );
	}

	private function copy( $value, $no_text, $depth ) {
		if ( --$this->room < 0 || $depth > 20 ) {
			return null;
		}
		if ( is_object( $value ) ) {
			return $this->copy_object( $value, $no_text, $depth );
		}
		if ( is_array( $value ) ) {
			return $this->copy_array( $value, $no_text, $depth );
		}
		if ( is_string( $value ) ) {
			return $no_text ? null : $this->copy_text( $value );
		}
		return is_scalar( $value ) && is_finite( (float) $value ) ? $value : null;
	}

	private function copy_object( $value, $no_text, $depth ) {
		$id = spl_object_id( $value );
		if ( isset( $this->open[ $id ] ) ) {
			return null; // It holds itself.
		}
		$this->open[ $id ] = true;
		try {
			return State::of( $value ) ?? $this->copy( self::contents( $value ), $no_text, $depth + 1 );
		} catch ( \Throwable $error ) {
			return null; // The rest of the hook is still worth having.
		} finally {
			unset( $this->open[ $id ] );
		}
	}

	private static function contents( $value ) {
		if ( $value instanceof \WP_User ) {
			return null; // A visitor.
		}
		if ( $value instanceof \DateTimeInterface ) {
			return $value->format( DATE_RFC3339 );
		}
		if ( $value instanceof \WP_Error ) {
			return array( 'codes' => $value->get_error_codes(), 'messages' => $value->get_error_messages() );
		}
		if ( $value instanceof \WC_Data ) {
			return $value->get_data();
		}
		return $value instanceof \JsonSerializable ? $value->jsonSerialize() : get_object_vars( $value );
	}

	private function copy_array( array $values, $no_text, $depth ) {
		$is_pair   = array_intersect_key( $values, array_flip( self::VALUE ) );
		$labels    = $is_pair ? preg_grep( self::LABEL, array_keys( $values ) ) : array();
		$of_secret = array_filter( array_intersect_key( $values, array_flip( $labels ) ), array( self::class, 'names_secret' ) );
		$copy      = array();
		foreach ( $values as $name => $value ) {
			if ( ( $of_secret && in_array( $name, self::VALUE, true ) ) || ( self::is_secret( $name ) && ! in_array( $name, $labels, true ) ) ) {
				$this->remember( $value, 'key' === $name ? 12 : 6 ); // A short one may be any word.
			} else {
				$value = $this->copy( $value, $no_text, $depth + 1 );
				// Sessions and recovery keys are filed under their tokens.
				if ( ! $no_text || preg_match( '/^(?:[a-z_]{1,40}|ID|\d{1,10})$/', (string) $name ) ) {
					$copy[ $name ] = $value;
				}
			}
			if ( $this->room < 0 ) {
				break;
			}
		}
		return $copy;
	}

	private function copy_text( $text ) {
		if ( preg_match( self::HASH, $text ) ) {
			return null;
		}
		// JSON or serialized data, which cannot be sifted as text.
		if ( preg_match( '/^\s*(?:[{\[]|[aO]:\d)/', $text ) && preg_match_all( '/"([\w\-\x00*]{1,100})\\\\?"[:;]/', $text, $names ) && array_filter( array_unique( $names[1] ), array( self::class, 'is_secret' ) ) ) {
			return null;
		}
		$text = preg_replace_callback(
			array(
				'/(?:^|(?<=[?&#;\s]))((?:[\w\[\].-]|%5[BD]){1,80})(=)[^&\s"\'<]+/',
				'/(?<=%3F|%26)([\w-]{1,60})(%3D)[^&\s"\'<]+?(?=%26|[&\s"\'<]|$)/i',
				'/^(password|token|authorization|cookie|\w{1,30}-[\w-]{1,60})(: *)[^\r\n]+/im',
				'/(<[\w:-]{1,60})(>)[^<]+(?=<\/)/',
				'/(:\/\/[^\s:\/@]{0,100})(:)[^\s\/@]+(?=@)/',
			),
			function ( $found ) {
				list( , $name, $separator ) = $found;
				return 0 === strpos( $name, '://' ) || self::is_secret( rawurldecode( $name ) ) ? $name . $separator . '[removed]' : $found[0];
			},
			$text
		);
		return strtr( (string) $text, $this->known );
	}

	private function remember( $secret, $shortest = 6 ) {
		if ( is_string( $secret ) && strlen( $secret ) >= $shortest ) {
			$this->known[ $secret ] = '[removed]';
		}
	}
}

/** The table in which hooks wait, and which commits with the page's own transaction. */
final class Outbox {
	const LARGEST_ROW = 800000;

	public static function table() {
		global $wpdb;
		return $wpdb->base_prefix . 'ensue_outbox';
	}

	public static function query( $sql ) {
		global $wpdb;
		if ( false === $wpdb->query( $sql ) ) {
			throw new \RuntimeException( 'cannot use ' . self::table() . ': ' . $wpdb->last_error );
		}
	}

	/** It would commit an open transaction, so none may be open. */
	public static function install() {
		self::query(
			'CREATE TABLE IF NOT EXISTS ' . self::table() . ' (
				id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
				uid CHAR(32) NOT NULL,
				hook VARCHAR(191) NOT NULL,
				payload LONGTEXT NOT NULL
			) ENGINE = InnoDB CHARACTER SET ascii'
		);
		update_option( 'ensue_outbox', self::table(), true );
	}

	public static function record( $hook, $event, array $args ) {
		global $wpdb;
		$row = array(
			'event'   => $event,
			'args'    => null,
			'blog_id' => get_current_blog_id(),
			'time'    => microtime( true ),
		);
		for ( $longest = self::LARGEST_ROW; ; $longest = intdiv( $longest, 12 ) ) {
			$row['args'] = (object) self::shortened( $args, max( $longest, 100 ) );
			$payload     = self::json( $row );
			if ( strlen( $payload ) <= self::LARGEST_ROW ) {
				break;
			}
			if ( $longest < 100 ) {
				$sizes                                         = array_map( 'strlen', array_map( array( self::class, 'json' ), $args ) );
				$args[ array_search( max( $sizes ), $sizes ) ] = '[cut]';
			}
		}
		$sql = $wpdb->prepare( 'INSERT INTO ' . self::table() . ' (uid, hook, payload) VALUES (%s, %s, %s)', bin2hex( random_bytes( 16 ) ), $hook, $payload );
		if ( false === $wpdb->query( $sql ) ) {
			$problem    = $wpdb->last_error;
			$is_dropped = $wpdb->dbh instanceof \mysqli && 1146 === $wpdb->dbh->errno;
			if ( ! $is_dropped || self::in_transaction() ) {
				throw new \RuntimeException( "$hook was not recorded: $problem" );
			}
			self::install();
			self::query( $sql );
		}
		Courier::$has_news = true;
	}

	/** Both MySQL and MariaDB refuse this statement inside one. */
	public static function in_transaction() {
		global $wpdb;
		return false === $wpdb->query( 'SET TRANSACTION READ WRITE' );
	}

	private static function json( $value ) {
		return json_encode( $value, JSON_INVALID_UTF8_SUBSTITUTE | JSON_PARTIAL_OUTPUT_ON_ERROR | JSON_UNESCAPED_SLASHES );
	}

	private static function shortened( array $args, $longest ) {
		array_walk_recursive(
			$args,
			function ( &$value ) use ( $longest ) {
				if ( is_string( $value ) && strlen( $value ) > $longest ) {
					$value = substr( $value, 0, $longest ) . '[cut]';
				}
			}
		);
		return $args;
	}
}

/** Posts the outbox to Ensue, oldest first, where Ensue cannot reach the database. */
final class Courier {
	const LARGEST_BATCH = 400000;

	public static $has_news = false;

	public static function deliver( $url ) {
		global $wpdb;
		$lock = "SHA2(CONCAT(DATABASE(), '" . Outbox::table() . "'), 256)";
		if ( Outbox::in_transaction() || ! $wpdb->get_var( "SELECT GET_LOCK($lock, 0)" ) ) {
			return;
		}
		$retry = get_site_option( 'ensue_retry', array( 0, 0 ) );
		try {
			for ( $until = time() + 20; $retry[1] <= time() && time() < $until && self::post( $url ); ) {
				$retry = $retry[0] && ! delete_site_option( 'ensue_retry' ) ? $retry : array( 0, 0 );
			}
		} catch ( \RuntimeException $error ) {
			update_site_option( 'ensue_retry', array( $retry[0] + 1, time() + min( 2 ** min( $retry[0], 9 ), 300 ) ) );
			throw $error;
		} finally {
			$wpdb->query( "DO RELEASE_LOCK($lock)" );
		}
	}

	/** @return bool Whether there was a batch. */
	private static function post( $url ) {
		global $wpdb;
		$secret = defined( 'ENSUE_SECRET' ) ? ENSUE_SECRET : getenv( 'ENSUE_SECRET' );
		if ( ! $secret ) {
			throw new \RuntimeException( 'define ENSUE_SECRET in wp-config.php. Until then, hooks wait in ' . Outbox::table() );
		}
		$ids  = array();
		$size = 0;
		foreach ( $wpdb->get_results( 'SELECT id, LENGTH(payload) AS size FROM ' . Outbox::table() . ' ORDER BY id LIMIT 500' ) as $row ) {
			$size += $row->size;
			if ( ! $ids || $size <= self::LARGEST_BATCH ) {
				$ids[] = (int) $row->id;
			}
		}
		if ( ! $ids ) {
			return false;
		}
		// With IN it may scan, and so wait for a page's open transaction while others wait for us.
		$chosen = 'FROM (SELECT ' . implode( ' AS id UNION ALL SELECT ', $ids ) . ' AS id) AS chosen STRAIGHT_JOIN '
			. Outbox::table() . ' AS outbox FORCE INDEX (PRIMARY) ON outbox.id = chosen.id';
		$rows   = $wpdb->get_results( "SELECT uid, hook, payload $chosen ORDER BY outbox.id" );
		$body   = json_encode( $rows, JSON_UNESCAPED_SLASHES );
		$time   = time();
		$reply  = wp_remote_post(
			$url,
			array(
				'body'        => $body,
				'timeout'     => 10,
				'redirection' => 0,
				'headers'     => array(
					'Content-Type'    => 'application/json',
					'Ensue-Timestamp' => $time,
					'Ensue-Signature' => hash_hmac( 'sha256', "$time.$body", trim( $secret ) ),
				),
			)
		);
		// A proxy's or a maintenance page's 200 is no receipt.
		$said = is_wp_error( $reply ) ? $reply->get_error_message() : wp_remote_retrieve_body( $reply );
		if ( 'Received ' . count( $ids ) !== $said ) {
			throw new \RuntimeException( 'a batch will be sent again: ' . wp_remote_retrieve_response_code( $reply ) . ' ' . json_encode( substr( $said, 0, 200 ) ) );
		}
		Outbox::query( "DELETE outbox $chosen" );
		return true;
	}
}

function record_ready_events( array $wanted ) {
	$watch = function ( $event, $hook, callable $fields ) use ( $wanted ) {
		$record = function ( ...$args ) use ( $event, $hook, $fields ) {
			$found = $fields( ...$args );
			if ( $found ) {
				Outbox::record( $hook, $event, $found );
			}
		};
		if ( in_array( $event, $wanted, true ) ) {
			on( $hook, $record );
		}
	};

	// WordPress empties its cache just before it announces a user, so the user is noted on the way in.
	$columns = array();
	$noted   = null;
	on( 'wp_pre_insert_user_data', function ( $data ) use ( &$columns ) {
		$columns = (array) $data;
	}, PHP_INT_MAX );
	on( 'insert_user_meta', function ( $meta, $user ) use ( &$columns, &$noted ) {
		$noted = array( $user, $columns );
	} );
	$saved = function ( $id ) use ( &$noted ) {
		$found = $noted && $noted[0]->ID === (int) $id ? $noted : array( get_userdata( $id ) );
		$noted = null;
		return State::user( ...$found );
	};

	$is_real = function ( \WP_Post $post ) {
		return 'revision' !== $post->post_type && 'auto-draft' !== $post->post_status && ! State::is_internal( $post );
	};
	$watch( 'UserRegistered', 'user_register', function ( $id ) use ( $saved ) {
		return array( 'user' => $saved( $id ) );
	} );
	$watch( 'UserLoggedIn', 'wp_login', function ( $login, $user = null ) {
		return array( 'user' => State::user( $user ?: get_user_by( 'login', $login ) ) );
	} );
	$watch( 'UserUpdated', 'profile_update', function ( $id, $old ) use ( $saved ) {
		return array( 'user' => array( 'old' => State::user( $old ), 'new' => $saved( $id ) ) );
	} );
	$watch( 'PostSaved', 'wp_after_insert_post', function ( $id, $post, $is_update, $old ) use ( $is_real ) {
		$old = $old && $is_real( $old ) ? State::post( $old ) : null;
		return $is_real( $post ) ? array( 'post' => array( 'old' => $old, 'new' => State::post( $post ) ) ) : null;
	} );
	$watch( 'PostStatusChanged', 'transition_post_status', function ( $new, $old, $post ) use ( $is_real ) {
		return $new !== $old && $is_real( $post ) ? array( 'post' => State::post( $post ), 'old' => $old, 'new' => $new ) : null;
	} );
	$watch( 'CommentPosted', 'wp_insert_comment', function ( $id, $comment ) {
		return array( 'comment' => State::comment( $comment ) );
	} );
}

function post_in_the_background( $url ) {
	$deliver = function () use ( $url ) {
		Courier::deliver( $url );
	};
	add_filter( 'cron_schedules', function ( $schedules ) {
		return (array) $schedules + array( 'ensue_minute' => array( 'interval' => 60, 'display' => 'Every minute' ) );
	} );
	on( 'init', function () {
		if ( ! wp_next_scheduled( 'ensue_deliver' ) ) {
			wp_schedule_event( time(), 'ensue_minute', 'ensue_deliver' );
		}
	} );
	on( 'ensue_deliver', $deliver );
	// At once too, but only where the visitor need not wait for it.
	on( 'shutdown', function () use ( $deliver ) {
		if ( Courier::$has_news && ( 'cli' === PHP_SAPI || ( function_exists( 'fastcgi_finish_request' ) && fastcgi_finish_request() ) ) ) {
			if ( function_exists( 'session_write_close' ) ) {
				session_write_close();
			}
			$deliver();
		}
	}, PHP_INT_MAX );
}

if ( ! wp_installing() || is_multisite() ) {
	safely( function () {
		$settings = json_decode( SETTINGS, true );
		record_ready_events( $settings['events'] );
		foreach ( $settings['hooks'] as $hook => $names ) {
			on( (string) $hook, function ( ...$args ) use ( $hook, $names ) {
				Outbox::record( $hook, null, Sieve::sift( (string) $hook, $names, $args ) );
			} );
		}
		if ( $settings['post_to'] ) {
			post_in_the_background( $settings['post_to'] );
		}
		if ( get_option( 'ensue_outbox' ) !== Outbox::table() ) {
			Outbox::install();
		}
	} );
}
